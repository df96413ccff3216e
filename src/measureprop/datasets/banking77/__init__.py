"""The 3,080 questions of BANKING77's test part, with their 77 intents (Casanueva et al., 2020)."""

from dataclasses import dataclass
from pathlib import Path

from measureprop.core.dataset import Dataset
from measureprop.datasets.small import encode_benchmark
from measureprop.features.loading import Context, Source
from measureprop.tables.source import Table

QUESTIONS = Path(__file__).with_name("test.csv")
CAVEAT = (
    "Labels are drawn from the test part of BANKING77 (Casanueva et al., 2020), and the rest of it "
    "is scored, so accuracies are not comparable with published ones."
)


@dataclass(frozen=True)
class Banking77(Source):
    """The source of `dataset=banking77`."""

    text_model: str | None = None

    graph_defaults = Table.graph_defaults

    def load(self, context: Context) -> Dataset:
        table = Table(path=QUESTIONS, label_column="category", text_model=self.text_model)
        return encode_benchmark(table, context, "BANKING77 (test part)").with_origin(caveat=CAVEAT)
