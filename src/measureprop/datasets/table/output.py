"""Writing a model's labels for rows as CSV."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from measureprop._text import write_text
from measureprop.posterior import Posterior

OUR_COLUMNS = ("given_label", "prediction", "confidence", "reached", "given_probability")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
HARMLESS = re.compile(r"[-+]|[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")  # a lone sign, or a number


def _defused(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and not HARMLESS.fullmatch(cell):
        return f"'{cell}"
    return cell


def as_text_again(cell: str) -> str:
    """Remove the apostrophe that `write_table` puts before text that starts like a formula."""
    return cell[1:] if cell.startswith("'") and _defused(cell[1:]) == cell else cell


def write_table(path: Path, columns: dict[str, np.ndarray], encoding: str = "utf-8") -> Path:
    """Write a CSV file in which text stays text."""
    frame = pd.DataFrame({_defused(name): values for name, values in columns.items()})
    for name in frame.columns:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = frame[name].map(_defused)
    return write_text(path, frame.to_csv(index=False, lineterminator="\n"), encoding)


@dataclass
class TableOrigin:
    """The columns that name the rows, and the labels that came with them."""

    ids: dict[str, np.ndarray]
    given: np.ndarray
    encoding: str = "utf-8"

    def describe_rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[rows] for name, values in self.ids.items()}

    def write_predictions(self, folder: Path, posterior: Posterior) -> Path:
        columns = {
            "given_label": self.given,
            "prediction": posterior.labels,
            "confidence": posterior.confidence().round(6),
            "reached": posterior.reached,
        }
        return write_table(folder / "predictions.csv", self.ids | columns, self.encoding)
