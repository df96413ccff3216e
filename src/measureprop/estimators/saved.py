"""Predictors as .npy arrays plus JSON.

Each codec spells out a kind's name and its parts. Those are the file format, whatever the classes
call them: a change to them needs a new format version, and a way to read the old one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from measureprop._checks import InputError
from measureprop._rows import ContextRows, LazyRows
from measureprop._storage import Entry, Writer
from measureprop.estimators.fusion import Fusion
from measureprop.estimators.noisy_network import NoisyNetwork
from measureprop.estimators.outside import OutsideClassifier
from measureprop.estimators.predictors import KernelExpansion, LocalExpansion, Network
from measureprop.estimators.prior import ClassifierPrior
from measureprop.estimators.vote import NeighborVote
from measureprop.graph.csr import Csr
from measureprop.graph.graph import Graph
from measureprop.graph.space import Space
from measureprop.graph.stored import Geometry, NodeOrder, StoredGraph
from measureprop.graph.weights import Similarity
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.solution import Readout
from measureprop.refine.calibration import Calibration

Parts = dict[str, Any]
TRUSTED_PACKAGES = ("sklearn.", "numpy.", "scipy.sparse.")


class Codec(NamedTuple):
    """Between the instances of a class and their named parts."""

    kind: type
    parts_of: Callable[[Any], Parts]
    build: Callable[[Parts], object]


def _by_attributes(kind: type, **attributes: str) -> Codec:
    """For a class whose constructor takes its attributes: `part="attribute"`.

    A part that an earlier version lacked takes the constructor's default.
    """
    return Codec(
        kind,
        lambda value: {part: getattr(value, name) for part, name in attributes.items()},
        lambda parts: kind(
            **{name: parts[part] for part, name in attributes.items() if part in parts}
        ),
    )


def _sparse_parts(matrix: sp.csr_array) -> Parts:
    return {
        "data": matrix.data,
        "indices": matrix.indices,
        "indptr": matrix.indptr,
        "shape": list(matrix.shape),
    }


def _build_sparse(parts: Parts) -> sp.csr_array:
    arrays = (parts["data"], parts["indices"], parts["indptr"])
    return sp.csr_array(arrays, tuple(parts["shape"]), copy=True)


def _graph_parts(graph: Graph) -> Parts:
    return {
        "edges": graph.stored.edges,
        "order": graph.stored.order.nodes,
        "places": graph.stored.order.shared_places,
        "component": graph.stored.component,
        "geometry": graph.geometry,
        "notes": graph.notes,
    }


def _build_graph(parts: Parts) -> Graph:
    order = NodeOrder(parts["order"], parts.get("places"))
    stored = StoredGraph(parts["edges"], order, parts["component"])
    return Graph(stored, parts["geometry"], parts["notes"] or {})


def _vote_parts(vote: NeighborVote) -> Parts:
    return {
        "graph": vote.graph,
        "rows": vote.values.tiles,
        "layout": {"n_classes": vote.values.shape[1], "storage": vote.values.storage},
        "readout": vote.readout,
        "reached": vote.reached,
        "n_neighbors": vote.n_neighbors,
        "precomputed": vote.precomputed,
        "prior": vote.prior,
        "prior_share": vote.prior_share,
    }


def _build_vote(parts: Parts) -> NeighborVote:
    graph, layout = parts["graph"], parts["layout"]
    values = NodeValues.from_saved(
        parts["rows"], layout["n_classes"], layout["storage"], graph.stored.order
    )
    reached = parts.get("reached")
    if reached is None:  # version 1, where a node without a signal shows only as zeros
        reached = values.per_node(lambda rows: np.count_nonzero(rows, axis=1) > 0, bool)
    return NeighborVote(
        graph=graph,
        values=values,
        readout=parts["readout"],
        reached=reached,
        n_neighbors=parts["n_neighbors"],
        precomputed=parts["precomputed"],
        prior=parts["prior"],
        prior_share=parts["prior_share"],
    )


CODECS = {
    "dict": Codec(dict, dict, dict),
    "sparse": Codec(sp.csr_array, _sparse_parts, _build_sparse),
    "edges": Codec(
        Csr,
        lambda edges: {"indptr": edges.indptr, "indices": edges.indices, "data": edges.data},
        lambda parts: Csr.of(parts["indptr"], parts["indices"], parts["data"]),
    ),
    "graph": Codec(Graph, _graph_parts, _build_graph),
    "neighbor_vote": Codec(NeighborVote, _vote_parts, _build_vote),
    "layout": Codec(dict, dict, dict),  # version 1's name for that part of a vote
    "geometry": _by_attributes(
        Geometry, rows="rows", space="space", similarity="similarity", searched="searched"
    ),
    "context_rows": _by_attributes(
        ContextRows, frames="frames", offsets="offsets", centres="centres", context="context"
    ),
    "space": _by_attributes(
        Space, centre="origin", transform="transform", unit_length="unit_length", sparse="sparse"
    ),
    "similarity": _by_attributes(
        Similarity, bandwidth="bandwidth", n_neighbors="n_neighbors", given="given"
    ),
    "readout": _by_attributes(Readout, base="base", gain="gain", exponential="exponential"),
    "calibration": _by_attributes(Calibration, weights="weights", log_prior="log_prior"),
    "classifier_prior": _by_attributes(
        ClassifierPrior, classifier="classifier", columns="columns", n_classes="n_classes"
    ),
    "outside_classifier": _by_attributes(
        OutsideClassifier,
        classifier="classifier",
        columns="columns",
        n_classes="n_classes",
        has_probabilities="has_probabilities",
        offsets="offsets",
    ),
    "network": _by_attributes(
        Network,
        hidden_weights="hidden_weights",
        hidden_bias="hidden_bias",
        output_weights="output_weights",
        output_bias="output_bias",
    ),
    "noisy_network": _by_attributes(
        NoisyNetwork, mean="mean", scale="scale", widths="widths", parameters="parameters"
    ),
    "fusion": _by_attributes(
        Fusion, network="network", window="window", vote="vote", graph_weight="graph_weight"
    ),
    "kernel_expansion": _by_attributes(
        KernelExpansion,
        space="space",
        centres="centres",
        sigma="sigma",
        weights="weights",
        intercepts="intercepts",
    ),
    "local_expansion": _by_attributes(
        LocalExpansion, space="space", centres="centres", weights="weights", intercepts="intercepts"
    ),
}


def _types_of(archive: bytes) -> list[str]:
    """Those that skops wants vouched for. Anything that isn't scikit-learn's could run code."""
    import skops.io  # slow to import

    types = skops.io.get_untrusted_types(data=archive)
    strangers = [name for name in types if not name.startswith(TRUSTED_PACKAGES)]
    if strangers:
        raise InputError(
            f"A saved model can't hold {', '.join(strangers)}: it holds no code, and so no "
            "classifiers but measureprop's and scikit-learn's."
        )
    return types


def skops_archive(classifier: object) -> bytes:
    """A scikit-learn classifier, stored without pickling. Refuses what would not load again."""
    import skops.io
    from skops.io.exceptions import UnsupportedTypeException

    try:
        archive = skops.io.dumps(classifier)
    except (UnsupportedTypeException, TypeError, RecursionError) as error:
        raise InputError(
            f"A saved model can't hold {type(classifier).__name__}: {error}"
        ) from error
    _types_of(archive)
    return archive


def _from_skops_archive(archive: bytes) -> object:
    import skops.io

    return skops.io.loads(archive, trusted=_types_of(archive))


def encode(value: object, writer: Writer, path: str = "model") -> Any:
    """JSON for `value`; its arrays go to `writer`."""

    def tagged(kind: str, parts: Parts) -> Parts:
        encoded = {name: encode(part, writer, f"{path}.{name}") for name, part in parts.items()}
        return {"kind": kind, "parts": encoded}

    if value is None or isinstance(value, str | bool | int | float | list):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        writer.save(**{path: value})
        return {"kind": "array", "name": path}
    for name, codec in CODECS.items():
        if isinstance(value, codec.kind):
            return tagged(name, codec.parts_of(value))
    if isinstance(value, LazyRows):
        return encode(value[:], writer, path)
    return tagged("skops", {"archive": np.frombuffer(skops_archive(value), np.uint8)})


def decode(value: Any, entry: Entry) -> Any:
    """What `encode` was given, in this or any earlier version of the format."""
    if not isinstance(value, dict):
        return value
    if value["kind"] == "array":
        return entry.arrays[value["name"]]
    parts = {name: decode(part, entry) for name, part in value["parts"].items()}
    if value["kind"] == "skops":
        return _from_skops_archive(parts["archive"].tobytes())
    return CODECS[value["kind"]].build(parts)
