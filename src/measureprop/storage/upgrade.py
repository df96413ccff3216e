"""Reading the earlier formats of a saved model.

docs/development.md lists what each version lacks. A missing part that has a default in its class's
constructor needs no code here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from measureprop.core.coverage import Coverage
from measureprop.core.dataset import Dataset
from measureprop.estimators.predictors import Predictor
from measureprop.estimators.vote import NeighborVote
from measureprop.propagation.cpu.values import NodeValues
from measureprop.speech.alignment.g2p import count_in_contexts
from measureprop.storage.conversion import as_arrays
from measureprop.storage.skops_archives import load_archive, read_records

Parts = dict[str, Any]
# These parts were added after version 1. They are None in a model that lacks them.
CONTENT_DEFAULTS = dict.fromkeys(("decoder", "calibration", "coverage", "aligner"))


def _build_from_skops(parts: Parts) -> object:
    """Load a skops archive of version 4 or below, as plain arrays if it can be converted."""
    archive = parts["archive"].tobytes()
    return as_arrays(read_records(archive)) or load_archive(archive)


def _upgrade_graph(parts: Parts) -> Parts:
    """Add `places` and `notes` for version 1, which didn't merge copies of a row into a node."""
    return {"places": None} | parts | {"notes": parts["notes"] or {}}


def _upgrade_vote(parts: Parts) -> Parts:
    """Add `reached` for version 1, which marks an unreached node only by a row of zeros."""
    if "reached" in parts:
        return parts
    order = parts["graph"].stored.order
    values = NodeValues.from_saved(parts["rows"], order=order, **parts["layout"])
    reached = values.map_rows(lambda rows: np.count_nonzero(rows, axis=1) > 0, bool)
    return parts | {"reached": reached}


def _upgrade_letter_model(parts: Parts) -> Parts:
    """Compute `counts` for version 4, which stored the words and the phones of each letter."""
    if "counts" in parts:
        return parts
    counts = count_in_contexts(parts["words"], parts["choices"])
    return {"counts": counts, "n_phones": parts["n_phones"]}


# The kinds that are no longer written, and the functions that build today's objects from them.
OLD_KINDS: dict[str, Callable[[Parts], object]] = {"layout": dict, "skops": _build_from_skops}
# For kinds that are still written, the functions that turn any version's parts into today's.
UPGRADES: dict[str, Callable[[Parts], Parts]] = {
    "graph": _upgrade_graph,
    "neighbor_vote": _upgrade_vote,
    "letter_model": _upgrade_letter_model,
}


def coverage_from_rows(predictor: Predictor, dataset: Dataset) -> Coverage | None:
    """Compute the columns' ranges from a model's own rows, as versions 1 and 2 stored none."""
    geometry = predictor.graph.geometry if isinstance(predictor, NeighborVote) else None
    if geometry is None or geometry.space.unit_length:
        return None
    return Coverage.of(geometry.rows, dataset)
