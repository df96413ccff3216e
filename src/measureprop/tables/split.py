"""Reading a fixed split from a column of a table."""

import numpy as np

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, UNLABELED
from measureprop.tables.files import Cells
from measureprop.tables.kinds import category_names
from measureprop.utils.checks import InputError

PARTS = {"train": POOL, "dev": DEV, "test": TEST, "": SPARE}


def fixed_split(table: Cells, column: int, labels: np.ndarray) -> np.ndarray:
    """Return each row's part. A row without a label is unlabelled, whichever part it is in."""
    words, where = category_names(table, column), f"the column {table.names[column]!r}"
    parts = np.array([PARTS.get(word, -1) for word in words], np.int8)
    is_unknown = (parts < 0) & (labels >= 0)
    if is_unknown.any():
        row = int(is_unknown.argmax())
        raise InputError(
            f"{table.path}, row {table.cells.index[row]}: {where} holds "
            f"{table.text(column)[row]!r}; expected train, dev, test or nothing."
        )
    parts[labels < 0] = UNLABELED
    if POOL not in parts:
        raise InputError(f"{table.path}: no labelled row has train in {where}.")
    return parts
