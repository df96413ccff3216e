"""Encoding the objects in a saved model as JSON and .npy arrays.

Each object is stored as a kind with named parts. Those names are the file format, and they are all
spelt out here, so renaming a class or an attribute doesn't change it. Changing a stored name needs
a new `MODEL_VERSION`, and a step in `upgrade/model.py` that translates the old name.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from measureprop.core.calibration import Calibration
from measureprop.core.coverage import Coverage
from measureprop.core.rows import ContextRows, LazyRows
from measureprop.estimators.adaptation import SpeakerAdaptation
from measureprop.estimators.network import Network
from measureprop.estimators.predictors import (
    CalibratedPredictor,
    KernelExpansion,
    LocalExpansion,
)
from measureprop.estimators.self_trained import Fusion
from measureprop.estimators.third_party import ThirdPartyClassifier
from measureprop.estimators.vote import ClassifierPrior, NeighborVote
from measureprop.graph.csr import Csr
from measureprop.graph.graph import Graph
from measureprop.graph.space import Space
from measureprop.graph.stored import Geometry, NodeOrder, StoredGraph
from measureprop.graph.weights import Similarity
from measureprop.hmm.decoder import Decoder
from measureprop.model_selection.blend_predictor import BlendPredictor
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.solution import Readout
from measureprop.runtime.storage import Entry, Writer
from measureprop.speech.alignment.aligner import Aligner
from measureprop.speech.alignment.g2p import G2PModel
from measureprop.speech.alignment.gaussians import Gaussians
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.storage import array_models
from measureprop.storage.conversion import convert_to_arrays
from measureprop.storage.skops_archives import dump_archive, load_archive

MODEL_VERSION = 5
ARCHIVE = "classifier_archive"  # the kind of a classifier that has no codec
Parts = dict[str, Any]


class Codec(NamedTuple):
    """A class, with the functions that split an instance into named parts and rebuild it."""

    cls: type
    split: Callable[[Any], Parts]
    build: Callable[[Parts], Any]


def attribute_codec(
    cls: type, same: str = "", build: Callable[..., Any] | None = None, /, **renamed: str
) -> Codec:
    """Make the codec of a class whose constructor, or else `build`, takes its attributes.

    `same` lists the parts that are stored under their attribute's name, separated by spaces.
    `renamed` maps the stored name of each other part to its attribute.
    """
    attributes = {name: name for name in same.split()} | renamed
    return Codec(
        cls,
        lambda value: {part: getattr(value, name) for part, name in attributes.items()},
        lambda parts: (build or cls)(**{name: parts[part] for part, name in attributes.items()}),
    )


def _split_sparse(matrix: sp.csr_array) -> Parts:
    arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    return arrays | {"shape": list(matrix.shape)}


def _build_sparse(parts: Parts) -> sp.csr_array:
    arrays = (parts["data"], parts["indices"], parts["indptr"])
    return sp.csr_array(arrays, tuple(parts["shape"]), copy=True)


def _split_graph(graph: Graph) -> Parts:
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


def _split_vote(vote: NeighborVote) -> Parts:
    return {
        "graph": vote.graph,
        "readout": vote.readout,
        "n_neighbors": vote.n_neighbors,
        "precomputed": vote.precomputed,
        "prior": vote.prior,
        "prior_share": vote.prior_share,
        "reached": vote.reached,
        "rows": vote.values.tiles,
        "layout": {"n_classes": vote.values.shape[1], "storage": vote.values.storage},
    }


def build_node_values(vote_parts: Parts) -> NodeValues:
    """Rebuild the solution's values from the parts of a "neighbor_vote"."""
    layout, order = vote_parts["layout"], vote_parts["graph"].stored.order
    return NodeValues.from_saved(
        vote_parts["rows"], order=order, n_classes=layout["n_classes"], storage=layout["storage"]
    )


def _build_vote(parts: Parts) -> NeighborVote:
    return NeighborVote(
        graph=parts["graph"],
        values=build_node_values(parts),
        readout=parts["readout"],
        reached=parts["reached"],
        n_neighbors=parts["n_neighbors"],
        precomputed=parts["precomputed"],
        prior=parts["prior"],
        prior_share=parts["prior_share"],
    )


def _build_decoder(bigram: np.ndarray, **attributes: Any) -> Decoder:
    # The kernels are compiled for writable arrays, so the stored one is copied.
    return Decoder(bigram=np.array(bigram), **attributes)


def _split_lexicon(lexicon: Lexicon) -> Parts:
    return {
        "phones": lexicon.phones,
        "pause": lexicon.pause,
        "is_phonetic": lexicon.is_phonetic,
        "letters": lexicon.g2p,
        "dictionary": np.frombuffer(json.dumps(lexicon.dictionary).encode(), np.uint8),
    }


def _build_lexicon(parts: Parts) -> Lexicon:
    return Lexicon(
        phones=parts["phones"],
        pause=parts["pause"],
        is_phonetic=parts["is_phonetic"],
        g2p=parts["letters"],
        dictionary=json.loads(parts["dictionary"].tobytes()),
    )


def _split_letter_model(model: G2PModel) -> Parts:
    """Sort the counts, whose original order would let a saved model reveal the transcripts."""
    return {"counts": model.sort_rows().counts, "n_phones": model.n_phones}


# A model holds its decoder and its coverage as dictionaries of these parts.
DECODER = attribute_codec(
    Decoder,
    "prior mean_frames bigram frame_weights sequence_weights",
    _build_decoder,
    scale="acoustic_scale",
    balance="prior_exponent",
)
COVERAGE = attribute_codec(Coverage, "low high margin usual_size")

# The first codec whose class matches a value is used. A list is written as plain JSON, so use a
# tuple for items that need encoding themselves.
CODECS = {
    # Containers
    "dict": Codec(dict, dict, dict),
    "sparse": Codec(sp.csr_array, _split_sparse, _build_sparse),
    "edges": attribute_codec(Csr, "indptr indices data", Csr.of),
    "sequence": Codec(
        tuple,
        lambda items: {str(number): item for number, item in enumerate(items)},
        lambda parts: tuple(parts[str(number)] for number in range(len(parts))),
    ),
    # Graphs
    "graph": Codec(Graph, _split_graph, _build_graph),
    "geometry": attribute_codec(Geometry, "rows space similarity searched"),
    "context_rows": attribute_codec(ContextRows, "frames offsets centres context"),
    "space": attribute_codec(Space, "transform unit_length sparse", centre="origin"),
    "similarity": attribute_codec(Similarity, "bandwidth n_neighbors given"),
    # Predictors
    "neighbor_vote": Codec(NeighborVote, _split_vote, _build_vote),
    "readout": attribute_codec(Readout, "base gain exponential"),
    "classifier_prior": attribute_codec(ClassifierPrior, "classifier columns n_classes"),
    "kernel_expansion": attribute_codec(KernelExpansion, "space centres sigma weights intercepts"),
    "local_expansion": attribute_codec(LocalExpansion, "space centres weights intercepts"),
    "noisy_network": attribute_codec(Network, "mean scale widths parameters"),
    "fusion": attribute_codec(Fusion, "network window vote graph_weight adaptation"),
    "speaker_adaptation": attribute_codec(SpeakerAdaptation, "centre scale means precisions"),
    "calibration": attribute_codec(Calibration, "weights log_prior"),
    "calibrated": attribute_codec(CalibratedPredictor, "source calibration"),
    "blend": Codec(
        BlendPredictor,
        lambda blend: {
            "members": tuple(blend.members),
            "weights": blend.weights,
            "offsets": blend.offsets,
        },
        lambda parts: BlendPredictor(parts["members"], parts["weights"], parts["offsets"]),
    ),
    "outside_classifier": attribute_codec(
        ThirdPartyClassifier,
        "classifier columns n_classes has_probabilities offsets from_decisions",
    ),
    # Scikit-learn's models as arrays
    "logistic": attribute_codec(array_models.Logistic, "classes coefficients intercepts"),
    "forest": attribute_codec(
        array_models.Forest, "classes roots features thresholds children leaves"
    ),
    "soft_vote": attribute_codec(array_models.SoftVote, "classes voters weights"),
    "pipeline": attribute_codec(
        array_models.TransformThenClassify, "classes transformer classifier"
    ),
    "scale_columns": attribute_codec(array_models.ScaleColumns, "mean scale"),
    "normalize_rows": attribute_codec(array_models.NormalizeRows, "norm"),
    "project": attribute_codec(array_models.Project, "components"),
    "transform_chain": attribute_codec(array_models.TransformChain, "steps"),
    "transform_columns": attribute_codec(
        array_models.TransformColumns, "columns transformers weights"
    ),
    # The aligner
    "aligner": attribute_codec(
        Aligner,
        "lexicon gaussians detector confidence_weights typical_ratio typical_deficit",
        stay="self_loop",
    ),
    "lexicon": Codec(Lexicon, _split_lexicon, _build_lexicon),
    "letter_model": Codec(
        G2PModel,
        _split_letter_model,
        lambda parts: G2PModel(parts["counts"], parts["n_phones"]),
    ),
    "gaussians": attribute_codec(Gaussians, "means variances"),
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
            if isinstance(value, codec.cls):
                return encode_parts(name, codec.split(value), path)
        if isinstance(value, LazyRows):
            return encode_value(value[:], path)
        if converted := convert_to_arrays(value):
            return encode_value(converted, path)
        archive = np.frombuffer(dump_archive(value), np.uint8)
        return encode_parts(ARCHIVE, {"archive": archive}, path)

    return encode_once(content, "model")


def build_object(kind: str, parts: Parts) -> Any:
    """Build an object of this kind from its decoded parts."""
    if kind == ARCHIVE:
        return load_archive(parts["archive"].tobytes())
    return CODECS[kind].build(parts)


def decode(value: Any, entry: Entry, build: Callable[[str, Parts], Any] = build_object) -> Any:
    """Rebuild what `encode` was given, from its JSON and the arrays in `entry`."""
    if not isinstance(value, dict):
        return value
    if value["kind"] == "array":
        return entry.arrays[value["name"]]
    parts = {name: decode(part, entry, build) for name, part in value["parts"].items()}
    return build(value["kind"], parts)
