"""Describing how a table was read."""

import logging
from typing import Any

import numpy as np

from measureprop.tables.columns import Encoding
from measureprop.tables.kinds import DATES
from measureprop.utils.text import listed

logger = logging.getLogger(__name__)


def column_details(
    encoding: Encoding, numbers: np.ndarray, kinds: dict[int, str], *, is_fitted: bool
) -> dict[str, Any]:
    """Describe how the columns were read, for result.json. A fit warns of unused ones."""
    names = encoding.table.names
    unused = {names[at]: kind for at, kind in kinds.items() if at not in encoding.columns}
    if unused and is_fitted:
        reasons = [f"{name!r} ({reason})" for name, reason in unused.items()]
        logger.warning("Left out of the features: %s.", listed(reasons))
    n_gaps = zip(encoding.numeric, np.isnan(numbers).sum(axis=0).tolist(), strict=True)
    return {
        "feature_columns": [column.name for column in encoding.columns.values()],
        "categorical_columns": [names[at] for at in encoding.categorical],
        "text_columns": [names[at] for at in encoding.textual],
        "date_columns": [c.name for c in encoding.numeric.values() if c.kind == DATES],
        "missing_values": {names[at]: count for at, count in n_gaps if count},
        "left_out_columns": unused if is_fitted else {},
        "unused_columns": list(unused),
        "has_features": bool(encoding.columns),
    }
