"""Saving predictors as .npy arrays plus JSON.

The names of the kinds and of their parts are the file format, whatever the classes call them. A
change to them needs a new format version, and code in `old_formats.py` to read the old one.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from measureprop.core.calibration import Calibration
from measureprop.core.rows import ContextRows, LazyRows
from measureprop.estimators.adaptation import SpeakerAdaptation
from measureprop.estimators.fusion import Fusion
from measureprop.estimators.network import NoisyNetwork
from measureprop.estimators.predictors import (
    CalibratedPredictor,
    KernelExpansion,
    LocalExpansion,
    Network,
)
from measureprop.estimators.third_party import ThirdPartyClassifier
from measureprop.estimators.vote import ClassifierPrior, NeighborVote
from measureprop.graph.csr import Csr
from measureprop.graph.graph import Graph
from measureprop.graph.space import Space
from measureprop.graph.stored import Geometry, NodeOrder, StoredGraph
from measureprop.graph.weights import Similarity
from measureprop.model_selection.blend_predictor import BlendPredictor
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.solution import Readout
from measureprop.runtime.storage import Entry, Writer
from measureprop.speech.alignment.aligner import Aligner
from measureprop.speech.alignment.g2p import G2PModel
from measureprop.speech.alignment.gaussians import Gaussians
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.storage import array_models
from measureprop.storage.conversion import as_arrays
from measureprop.storage.skops_archives import dump_archive, load_archive
from measureprop.storage.upgrade import OLD_KINDS, UPGRADES, Parts

VOTE_PARTS = ("graph", "readout", "n_neighbors", "precomputed", "prior", "prior_share", "reached")
ARCHIVE = "classifier_archive"  # the kind of a classifier that has no codec


class Codec(NamedTuple):
    """A class, with the functions that split an instance into named parts and rebuild it."""

    kind: type
    parts_of: Callable[[Any], Parts]
    build: Callable[[Parts], object]


def _by_attributes(kind: type, same: str, **renamed: str) -> Codec:
    """Make the codec of a class whose constructor takes its attributes.

    `same` lists the parts that are named as their attributes, and `renamed` maps the other parts
    to theirs. A part that an earlier version lacked takes the constructor's default.
    """
    attributes = {name: name for name in same.split()} | renamed
    return Codec(
        kind,
        lambda value: {part: getattr(value, name) for part, name in attributes.items()},
        lambda parts: kind(
            **{name: parts[part] for part, name in attributes.items() if part in parts}
        ),
    )


def _sparse_parts(matrix: sp.csr_array) -> Parts:
    arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
    return arrays | {"shape": list(matrix.shape)}


def _build_sparse(parts: Parts) -> sp.csr_array:
    arrays = (parts["data"], parts["indices"], parts["indptr"])
    return sp.csr_array(arrays, tuple(parts["shape"]), copy=True)


def _graph_parts(graph: Graph) -> Parts:
    return {
        "edges": graph.stored.edges,
        "order": graph.stored.order.nodes,
        "places": graph.stored.order.shared_positions,
        "component": graph.stored.component,
        "geometry": graph.geometry,
        "notes": graph.notes,
    }


def _build_graph(parts: Parts) -> Graph:
    order = NodeOrder(parts["order"], parts["places"])
    stored = StoredGraph(parts["edges"], order, parts["component"])
    return Graph(stored, parts["geometry"], parts["notes"])


def _vote_parts(vote: NeighborVote) -> Parts:
    layout = {"n_classes": vote.values.shape[1], "storage": vote.values.storage}
    parts = {name: getattr(vote, name) for name in VOTE_PARTS}
    return parts | {"rows": vote.values.tiles, "layout": layout}


def _build_vote(parts: Parts) -> NeighborVote:
    graph, layout = parts["graph"], parts["layout"]
    values = NodeValues.from_saved(parts["rows"], order=graph.stored.order, **layout)
    return NeighborVote(values=values, **{name: parts[name] for name in VOTE_PARTS})


def _lexicon_parts(lexicon: Lexicon) -> Parts:
    parts = {name: getattr(lexicon, name) for name in ("phones", "pause", "is_phonetic", "letters")}
    return parts | {"dictionary": np.frombuffer(json.dumps(lexicon.dictionary).encode(), np.uint8)}


def _build_lexicon(parts: Parts) -> Lexicon:
    return Lexicon(**parts | {"dictionary": json.loads(parts["dictionary"].tobytes())})


def _sequence_parts(items: tuple[Any, ...]) -> Parts:
    return {str(number): item for number, item in enumerate(items)}


def _build_sequence(parts: Parts) -> tuple[Any, ...]:
    return tuple(parts[str(number)] for number in range(len(parts)))


def _blend_parts(blend: BlendPredictor) -> Parts:
    return {"members": tuple(blend.members), "weights": blend.weights, "offsets": blend.offsets}


# The first codec whose class matches a value is used. A list is written as plain JSON, so use a
# tuple for items that need encoding themselves.
CODECS = {
    "dict": Codec(dict, dict, dict),
    "sparse": Codec(sp.csr_array, _sparse_parts, _build_sparse),
    "edges": Codec(Csr, Csr._asdict, lambda parts: Csr.of(**parts)),
    "sequence": Codec(tuple, _sequence_parts, _build_sequence),
    "graph": Codec(Graph, _graph_parts, _build_graph),
    "neighbor_vote": Codec(NeighborVote, _vote_parts, _build_vote),
    "geometry": _by_attributes(Geometry, "rows space similarity searched"),
    "context_rows": _by_attributes(ContextRows, "frames offsets centres context"),
    "space": _by_attributes(Space, "transform unit_length sparse", centre="origin"),
    "similarity": _by_attributes(Similarity, "bandwidth n_neighbors given"),
    "readout": _by_attributes(Readout, "base gain exponential"),
    "calibration": _by_attributes(Calibration, "weights log_prior"),
    "calibrated": _by_attributes(CalibratedPredictor, "source calibration"),
    "blend": Codec(BlendPredictor, _blend_parts, lambda parts: BlendPredictor(**parts)),
    "classifier_prior": _by_attributes(ClassifierPrior, "classifier columns n_classes"),
    "outside_classifier": _by_attributes(
        ThirdPartyClassifier,
        "classifier columns n_classes has_probabilities offsets from_decisions",
    ),
    "logistic": _by_attributes(array_models.Logistic, "classes coefficients intercepts"),
    "forest": _by_attributes(
        array_models.Forest, "classes roots features thresholds children leaves"
    ),
    "soft_vote": _by_attributes(array_models.SoftVote, "classes voters weights"),
    "pipeline": _by_attributes(
        array_models.TransformThenClassify, "classes transformer classifier"
    ),
    "scale_columns": _by_attributes(array_models.ScaleColumns, "mean scale"),
    "normalize_rows": _by_attributes(array_models.NormalizeRows, "norm"),
    "project": _by_attributes(array_models.Project, "components"),
    "transform_chain": _by_attributes(array_models.TransformChain, "steps"),
    "transform_columns": _by_attributes(
        array_models.TransformColumns, "columns transformers weights"
    ),
    "network": _by_attributes(Network, "hidden_weights hidden_bias output_weights output_bias"),
    "noisy_network": _by_attributes(NoisyNetwork, "mean scale widths parameters"),
    "fusion": _by_attributes(Fusion, "network window vote graph_weight adaptation"),
    "speaker_adaptation": _by_attributes(SpeakerAdaptation, "centre scale means precisions"),
    "kernel_expansion": _by_attributes(KernelExpansion, "space centres sigma weights intercepts"),
    "local_expansion": _by_attributes(LocalExpansion, "space centres weights intercepts"),
    "aligner": _by_attributes(
        Aligner, "lexicon gaussians stay detector confidence_weights typical_ratio typical_deficit"
    ),
    "lexicon": Codec(Lexicon, _lexicon_parts, _build_lexicon),
    "letter_model": Codec(G2PModel, G2PModel.to_parts, lambda parts: G2PModel(**parts)),
    "gaussians": _by_attributes(Gaussians, "means variances"),
}


def encode(content: object, writer: Writer) -> Any:
    """Return JSON for `content`, and give its arrays to `writer`. Shared parts are written once."""
    # Each value is kept alive beside its JSON, so that Python can't reuse its id().
    written: dict[int, tuple[object, Any]] = {}

    def encode_once(value: object, path: str) -> Any:
        if id(value) not in written:
            written[id(value)] = value, encode_value(value, path)
        return written[id(value)][1]

    def encode_parts(kind: str, parts: Parts, path: str) -> Parts:
        encoded = {name: encode_once(part, f"{path}.{name}") for name, part in parts.items()}
        return {"kind": kind, "parts": encoded}

    def encode_value(value: object, path: str) -> Any:
        if value is None or isinstance(value, str | bool | int | float | list):
            return value
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            writer.save(**{path: value})
            return {"kind": "array", "name": path}
        for name, codec in CODECS.items():
            if isinstance(value, codec.kind):
                return encode_parts(name, codec.parts_of(value), path)
        if isinstance(value, LazyRows):
            return encode_value(value[:], path)
        if converted := as_arrays(value):
            return encode_value(converted, path)
        archive = np.frombuffer(dump_archive(value), np.uint8)
        return encode_parts(ARCHIVE, {"archive": archive}, path)

    return encode_once(content, "model")


def decode(value: Any, entry: Entry) -> Any:
    """Rebuild what `encode` was given, in this or any earlier version of the format."""
    if not isinstance(value, dict):
        return value
    kind = value["kind"]
    if kind == "array":
        return entry.arrays[value["name"]]
    parts = {name: decode(part, entry) for name, part in value["parts"].items()}
    if kind == ARCHIVE:
        return load_archive(parts["archive"].tobytes())
    if kind in OLD_KINDS:
        return OLD_KINDS[kind](parts)
    return CODECS[kind].build(UPGRADES[kind](parts) if kind in UPGRADES else parts)
