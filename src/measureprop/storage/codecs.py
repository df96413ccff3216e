"""Encoding the objects in a saved model as JSON and .npy arrays.

Each object is stored as a kind with named parts. Those names are the file format, and they are all
spelt out here, so renaming a class or an attribute doesn't change it. Changing a stored name needs
a new `MODEL_VERSION`, and a step in `upgrade/model.py` that translates the old name.
"""

import json
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from measureprop.core.calibration import Calibration
from measureprop.core.coverage import Coverage
from measureprop.core.probe import Probe
from measureprop.core.rows import ContextRows, LazyRows
from measureprop.estimators.adaptation import SpeakerAdaptation
from measureprop.estimators.kernel_base import KernelExpansion
from measureprop.estimators.network import Network
from measureprop.estimators.probe import ProbePredictor
from measureprop.estimators.self_trained import Fusion
from measureprop.estimators.third_party import ThirdPartyClassifier
from measureprop.estimators.vote import ClassifierPrior, NeighborVote
from measureprop.graph.csr import Csr
from measureprop.graph.graph import Graph
from measureprop.graph.space import Space
from measureprop.graph.stored import Geometry, NodeOrder, StoredGraph
from measureprop.graph.weights import Similarity
from measureprop.hmm.decoder import Decoder
from measureprop.model_selection.blend import BlendPredictor
from measureprop.model_selection.calibration import CalibratedPredictor
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.solution import Readout
from measureprop.runtime.storage import Entry, Writer
from measureprop.speech.alignment.aligner import Aligner
from measureprop.speech.alignment.boundaries import BoundaryModel
from measureprop.speech.alignment.boundary_detector import Detector
from measureprop.speech.alignment.departures import Departures
from measureprop.speech.alignment.folded_probe import FoldedProbe
from measureprop.speech.alignment.g2p import G2PModel
from measureprop.speech.alignment.gaussians import Gaussians
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.second_search import SecondSearch
from measureprop.speech.retiming import Retimer
from measureprop.storage import array_models
from measureprop.storage.skops_archives import dump_archive, load_archive

MODEL_VERSION = 5
ARCHIVE = "classifier_archive"  # the kind of a classifier that has no codec
VOTE_PARTS = "graph readout n_neighbors precomputed prior prior_share reached"
Parts = dict[str, Any]


class Codec(NamedTuple):
    """A class, with the functions that split an instance into named parts and rebuild it."""

    cls: type
    split: Callable[[Any], Parts]
    build: Callable[[Parts], Any]


def attribute_codec(
    cls: type,
    same: str = "",
    build: Callable[[Parts], Any] | None = None,
    /,
    **others: str | Callable[[Any], Any],
) -> Codec:
    """Make a codec that stores an object's attributes.

    `same` lists the parts that are named as their attributes, separated by spaces. `others` maps
    the name of each other part to its attribute, or to a function that gets it from the object.
    Unless `build` is given, the attributes are passed back to the constructor as keywords.
    """
    sources = {name: name for name in same.split()} | others
    getters = {part: attrgetter(s) if isinstance(s, str) else s for part, s in sources.items()}
    keywords = {part: s if isinstance(s, str) else part for part, s in sources.items()}
    return Codec(
        cls,
        lambda value: {part: get(value) for part, get in getters.items()},
        build or (lambda parts: cls(**{name: parts[part] for part, name in keywords.items()})),
    )


def _build_sparse(parts: Parts) -> sp.csr_array:
    arrays = (parts["data"], parts["indices"], parts["indptr"])
    return sp.csr_array(arrays, tuple(parts["shape"]), copy=True)


def _build_graph(parts: Parts) -> Graph:
    order = NodeOrder(parts["order"], parts["places"])
    stored = StoredGraph(parts["edges"], order, parts["component"])
    return Graph(stored, parts["geometry"], parts["notes"])


def _build_vote(parts: Parts) -> NeighborVote:
    layout, order = parts["layout"], parts["graph"].stored.order
    values = NodeValues.from_saved(parts["rows"], layout["n_classes"], layout["storage"], order)
    return NeighborVote(values=values, **{name: parts[name] for name in VOTE_PARTS.split()})


def _build_lexicon(parts: Parts) -> Lexicon:
    return Lexicon(
        phones=parts["phones"],
        pause=parts["pause"],
        is_phonetic=parts["is_phonetic"],
        g2p=parts["letters"],
        table=json.loads(parts["table"].tobytes()),
        letters_are_phones=parts["letters_are_phones"],
        dictionary=json.loads(parts["dictionary"].tobytes()),
    )


# A model holds its decoder and its coverage as dictionaries of these parts.
DECODER = attribute_codec(
    Decoder,
    "prior mean_frames bigram frame_weights sequence_weights",
    scale="acoustic_scale",
    balance="prior_exponent",
)
COVERAGE = attribute_codec(Coverage, "low high margin usual_size")

# The first codec whose class matches a value is used. A list is written as plain JSON, so use a
# tuple for items that need encoding themselves.
CODECS = {
    # Containers
    "dict": Codec(dict, dict, dict),
    "sparse": attribute_codec(
        sp.csr_array, "data indices indptr", _build_sparse, shape=lambda matrix: list(matrix.shape)
    ),
    "edges": attribute_codec(Csr, "indptr indices data", lambda parts: Csr.from_arrays(**parts)),
    "sequence": Codec(
        tuple,
        lambda items: {str(number): item for number, item in enumerate(items)},
        lambda parts: tuple(parts[str(number)] for number in range(len(parts))),
    ),
    # Graphs
    "graph": attribute_codec(
        Graph,
        "geometry notes",
        _build_graph,
        edges="stored.edges",
        order="stored.order.nodes",
        places="stored.order.shared_positions",
        component="stored.component",
    ),
    "geometry": attribute_codec(Geometry, "rows space similarity searched outline"),
    "search_outline": attribute_codec(Entry, "arrays info"),
    "context_rows": attribute_codec(ContextRows, "frames offsets centres context"),
    "space": attribute_codec(Space, "transform unit_length sparse", centre="origin"),
    "similarity": attribute_codec(Similarity, "bandwidth n_neighbors given"),
    # Predictors
    "neighbor_vote": attribute_codec(
        NeighborVote,
        VOTE_PARTS,
        _build_vote,
        rows="values.tiles",
        layout=lambda vote: {"n_classes": vote.values.shape[1], "storage": vote.values.storage},
    ),
    "readout": attribute_codec(Readout, "base gain exponential"),
    "classifier_prior": attribute_codec(ClassifierPrior, "classifier columns n_classes"),
    "kernel_expansion": attribute_codec(KernelExpansion, "space centres sigma weights intercepts"),
    "noisy_network": attribute_codec(Network, "mean scale widths parameters"),
    "fusion": attribute_codec(Fusion, "network window vote graph_weight adaptation"),
    "probe": attribute_codec(Probe, "means whitening is_seen"),
    "probe_predictor": attribute_codec(
        ProbePredictor, "probe probe_weight log_prior graph_weight space vote"
    ),
    "speaker_adaptation": attribute_codec(SpeakerAdaptation, "centre scale means precisions"),
    "calibration": attribute_codec(Calibration, "weights log_prior"),
    "calibrated": attribute_codec(CalibratedPredictor, "source calibration"),
    "blend": attribute_codec(
        BlendPredictor, "weights offsets", members=lambda blend: tuple(blend.members)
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
        "lexicon gaussians boundaries confidence_weights typical_ratio typical_deficit",
        second_search="second_search",
        stay="self_loop",
    ),
    "lexicon": attribute_codec(
        Lexicon,
        "phones pause is_phonetic letters_are_phones",
        _build_lexicon,
        letters="g2p",
        dictionary=lambda lexicon: np.frombuffer(json.dumps(lexicon.dictionary).encode(), np.uint8),
        table=lambda lexicon: np.frombuffer(json.dumps(lexicon.table).encode(), np.uint8),
    ),
    # The counts are sorted, because their original order would reveal the transcripts.
    "letter_model": attribute_codec(
        G2PModel, "n_phones", counts=lambda model: model.sort_rows().counts
    ),
    "second_search": attribute_codec(SecondSearch, "probe departures"),
    "departures": attribute_codec(Departures, "logits keys weights"),
    "folded_probe": attribute_codec(FoldedProbe, "features probe"),
    "boundaries": attribute_codec(
        BoundaryModel, "phones detector durations offsets exponent prior_std"
    ),
    "retimer": attribute_codec(Retimer, boundaries="model"),
    "boundary_detector": attribute_codec(Detector, "network phone_coordinates probe"),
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
        if converted := array_models.convert_to_arrays(value):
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
