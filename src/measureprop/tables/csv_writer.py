"""Writing a table as CSV, with text escaped so that a spreadsheet won't read it as a formula."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from measureprop.tables.delimited import escape_formula
from measureprop.utils.text import write_text


def format_table(columns: Mapping[str, np.ndarray] | pd.DataFrame, *, header: bool = True) -> str:
    """Format a table as CSV, and escape any text that looks like a formula."""
    frame = pd.DataFrame({escape_formula(name): values for name, values in columns.items()})
    for name in frame.columns:
        cells = frame[name]
        if not pd.api.types.is_numeric_dtype(cells) and any(
            escape_formula(cell) is not cell for cell in cells.unique().tolist()
        ):
            frame[name] = cells.map(escape_formula)
    return frame.to_csv(index=False, header=header, lineterminator="\n")


def write_table(path: Path, columns: dict[str, np.ndarray], encoding: str = "utf-8") -> Path:
    """Write a CSV file, and escape any text that looks like a formula."""
    return write_text(path, format_table(columns), encoding)
