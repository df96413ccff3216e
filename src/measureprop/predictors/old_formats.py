"""All that is known about the earlier formats of a saved model.

docs/development.md lists what each version lacks. A missing part that has a default in its class's
constructor needs no code here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from measureprop.core.coverage import Coverage
from measureprop.core.dataset import Dataset
from measureprop.predictors.conversion import as_arrays
from measureprop.predictors.formulas import Predictor
from measureprop.predictors.skops_archives import load_archive, read_records
from measureprop.predictors.vote import NeighborVote
from measureprop.propagation.cpu.values import NodeValues
from measureprop.speech.alignment.letters import count_in_contexts

Parts = dict[str, Any]
# The parts of a model that version 1 didn't have.
LATER_CONTENT = dict.fromkeys(("decoder", "calibration", "coverage", "aligner"))


def _build_from_skops(parts: Parts) -> object:
    """Up to version 4, the built-in classifiers were skops archives too."""
    archive = parts["archive"].tobytes()
    return as_arrays(read_records(archive)) or load_archive(archive)


def _upgrade_graph(parts: Parts) -> Parts:
    """In version 1, copies of a row had no shared node, and the notes could be None."""
    return {"places": None} | parts | {"notes": parts["notes"] or {}}


def _upgrade_vote(parts: Parts) -> Parts:
    """In version 1, an unreached node shows only as zeros."""
    if "reached" in parts:
        return parts
    order = parts["graph"].stored.order
    values = NodeValues.from_saved(parts["rows"], order=order, **parts["layout"])
    reached = values.per_node(lambda rows: np.count_nonzero(rows, axis=1) > 0, bool)
    return parts | {"reached": reached}


def _upgrade_letter_model(parts: Parts) -> Parts:
    """Version 4 stored the transcripts' words, and a choice of phones for each of their letters."""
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
    """Before version 3, the training ranges can come only from the rows that a model holds."""
    geometry = predictor.graph.geometry if isinstance(predictor, NeighborVote) else None
    if geometry is None or geometry.space.unit_length:
        return None
    return Coverage.of(geometry.rows, dataset)
