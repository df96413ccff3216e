"""Reading the columns that decide which of a table's rows are held out."""

import numpy as np
import pandas as pd

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, UNLABELED
from measureprop.tables.files import Cells
from measureprop.tables.kinds import category_names
from measureprop.utils.checks import InputError

PARTS = {
    **dict.fromkeys(("train", "training"), POOL),
    **dict.fromkeys(("dev", "development", "val", "valid", "validate", "validation"), DEV),
    **dict.fromkeys(("test", "testing"), TEST),
    "": SPARE,
}


def group_codes(table: Cells, column: int) -> np.ndarray:
    """Return each row's group number. A row with a gap in the column is a group of its own."""
    names = category_names(table, column)
    return pd.factorize(np.where(names == "", np.arange(len(names)), names))[0]


def fixed_split(table: Cells, column: int, labels: np.ndarray) -> np.ndarray:
    """Return each row's part. A row without a label is unlabelled, whichever part it is in."""
    words, where = category_names(table, column), f"the column {table.names[column]!r}"
    parts = np.array([PARTS.get(word, -1) for word in words], np.int8)
    is_unknown = (parts < 0) & (labels >= 0)
    if is_unknown.any():
        row = int(is_unknown.argmax())
        raise InputError(
            f"{table.path}, row {table.cells.index[row]}: {where} holds "
            f"{table.text(column)[row]!r}; expected train, dev, validation, test or nothing."
        )
    parts[labels < 0] = UNLABELED
    if POOL not in parts:
        raise InputError(f"{table.path}: no labelled row has train in {where}.")
    return parts
