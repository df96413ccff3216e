"""The description of the input that a data set's rows were made from."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np


@dataclass(kw_only=True)
class Origin:
    """Where a data set came from.

    The subclasses for tables, arrays and speech add what they need to write predictions in the
    terms of their input, such as a table's id columns or a corpus's recordings.
    """

    kind: ClassVar[str] = "rows"  # chooses the workflow
    graph_defaults: ClassVar[dict[str, Any]] = {}  # what the graph's "auto" settings mean here

    title: str = ""
    caveat: str = ""  # a sentence that must accompany every figure measured on this data
    details: dict[str, Any] = field(default_factory=dict)  # goes into `data` in result.json
    exports: bool = False  # True for a user's data that is to be labelled, False for a benchmark
    encoder: Any = None  # the fitted `Encoder` that made the rows; None for a caller's own arrays
    column_names: list[str] = field(default_factory=list)  # of the leading, numeric columns
    text_encoding: str = "utf-8"  # the user's text was read in it, and is written back in it
    scored_as: np.ndarray | None = None  # each class's name in scoring, as TIMIT folds 48 into 39

    def describe_rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns by which the user can find these rows in the input."""
        return {"row": rows}
