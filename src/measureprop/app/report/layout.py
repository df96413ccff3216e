"""What a study's table and figure show, and in which order."""

from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The part of a study's file that decides how its trials are shown."""

    title: str = ""
    description: str = ""  # This is Markdown. All other text is shown as it is.
    metric: str = "test_accuracy"
    x: str | None = None  # the key on the figure's horizontal axis
    swept: list[str] = field(default_factory=list)  # all swept keys, including x
    datasets: list[str]
    methods: list[str]
    reference: str | None = None
    published: pd.DataFrame | None = None  # It has the columns dataset, method, x and the metric.
