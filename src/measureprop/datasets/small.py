"""The small sets that come with scikit-learn."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import sklearn

from measureprop.core.dataset import Dataset, split_by_label
from measureprop.core.rows import Matrix
from measureprop.features.loading import Context, Source
from measureprop.tables.row_encoder import RowEncoder
from measureprop.tables.source import Table
from measureprop.utils.checks import check_number


@cache
def _read_digits() -> tuple[np.ndarray, np.ndarray]:
    """Parse the compressed text once, and not for each job of a sweep."""
    return sklearn.datasets.load_digits(return_X_y=True)


@dataclass(frozen=True)
class Digits(Source):
    """The source of `dataset=digits`."""

    def load(self, context: Context) -> Dataset:
        X, y = (array.copy() for array in _read_digits())
        return make_benchmark(X, y, "UCI handwritten digits")


@dataclass(frozen=True)
class BreastCancer(Source):
    """The source of `dataset=breast_cancer`."""

    def load(self, context: Context) -> Dataset:
        X, y = sklearn.datasets.load_breast_cancer(return_X_y=True)
        return make_benchmark(X, y, "Wisconsin breast cancer")


@dataclass(frozen=True)
class Moons(Source):
    """The source of `dataset=moons`."""

    n_samples: int = 500
    noise: float = 0.05

    def __post_init__(self) -> None:
        check_number("n_samples", self.n_samples, at_least=4, whole=True)
        check_number("noise", self.noise, at_least=0)

    def load(self, context: Context) -> Dataset:
        X, y = sklearn.datasets.make_moons(self.n_samples, noise=self.noise, random_state=0)
        return make_benchmark(X, y, "Two moons (generated)")


def make_benchmark(X: Matrix, y: np.ndarray, title: str) -> Dataset:
    """Make a benchmark set, in which any row may be drawn as a label and the rest are scored."""
    return Dataset.from_arrays(X, y, unlabeled=None, title=title)


def encode_benchmark(table: Table, context: Context, title: str) -> Dataset:
    """Make a benchmark set, as `make_benchmark` does, from a table of mixed columns."""
    dataset = RowEncoder().fit_transform(table, context).with_origin(title=title, exports=False)
    return replace(dataset, split=split_by_label(dataset.labels), holdout="hidden")
