"""Reading a saved model of any version, by translating its content into today's format.

docs/development.md says what an older model can't do, for lack of the parts added later.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from measureprop.core.coverage import Coverage
from measureprop.core.rows import to_dense
from measureprop.estimators.network import Network
from measureprop.estimators.vote import NeighborVote
from measureprop.features.pretrained import resolve_revision
from measureprop.runtime.storage import MANIFEST, digest, file_digest, read_entry
from measureprop.speech.alignment.boundaries import BoundaryModel
from measureprop.speech.alignment.boundary_detector import Detector
from measureprop.speech.alignment.g2p import count_in_contexts
from measureprop.speech.alignment.second_search import SecondSearch
from measureprop.storage import codecs
from measureprop.storage.array_models import convert_to_arrays
from measureprop.storage.codecs import Parts
from measureprop.storage.row_encoder import COLUMN_PARTS
from measureprop.storage.skops_archives import SCHEMA, load_archive
from measureprop.storage.upgrade.config import upgrade_features
from measureprop.tables.kinds import are_consecutive
from measureprop.tables.labels import parse_class_names

# The parts that each kind has gained since version 1, with the values that keep an older model's
# answers as they were.
ADDED_PARTS: dict[str, Parts] = {
    "lexicon": {"table": np.frombuffer(b"{}", np.uint8), "letters_are_phones": False},
    "graph": {"places": None},
    "geometry": {"searched": None, "outline": None},
    "outside_classifier": {"offsets": None, "from_decisions": False},
    "fusion": {"adaptation": None},
    "aligner": {"typical_ratio": 0.35, "typical_deficit": 1.5, "second_search": SecondSearch()},
}
ADDED_TO_CONTENT = dict.fromkeys(("decoder", "calibration", "coverage", "aligner", "retimer"))
FILE_MANAGER_FILE = re.compile(r"\.DS_Store|\._.*|\.directory|Thumbs\.db|desktop\.ini")


def _read_skops_records(archive: bytes) -> Any:
    """Read an archive's numbers and attributes, without importing or running any class in it.

    Each object becomes a record whose type has the name and the module of the object's class.
    """

    def read(node: dict[str, Any]) -> Any:
        content: Any = node.get("content")
        match node["__loader__"]:
            case "JsonNode":
                return json.loads(content)
            case "ListNode" | "TupleNode":
                return [read(item) for item in content]
            case "DictNode":
                return {name: read(item) for name, item in content.items()}
            case "SliceNode":
                return slice(content["start"], content["stop"], content["step"])
            case "NdArrayNode" if node["type"] == "numpy":
                return np.load(io.BytesIO(files.read(node["file"])), allow_pickle=False)[()]
            case "TreeNode":
                state = read(content)
                nodes = state["nodes"]
                return SimpleNamespace(
                    children_left=nodes["left_child"],
                    children_right=nodes["right_child"],
                    feature=nodes["feature"],
                    threshold=nodes["threshold"],
                    value=state["values"],
                )
            case "ObjectNode" if content and content["__loader__"] == "DictNode":
                module = {"__module__": node["__module__"]}
                return type(node["__class__"], (SimpleNamespace,), module)(**read(content))
        return object()  # a function, a random generator or the like

    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        return read(json.loads(files.read(SCHEMA)))


def _upgrade_detector(network: Network | None) -> BoundaryModel:
    """Version 4's detector knew no phones, and moved each boundary by itself, by up to 30 ms.

    Without one, the boundaries stayed at their expected onsets.
    """
    detector = Detector(network, phone_coordinates=np.zeros((1, 0))) if network else None
    offsets = np.arange(-12, 13) if detector else np.zeros(0, int)
    return BoundaryModel(phones=[], detector=detector, offsets=offsets, exponent=2, prior_std=0.012)


def build_from_any_version(kind: str, parts: Parts) -> Any:
    """Build today's object from a kind and its parts, as any version stored them."""
    parts = ADDED_PARTS.get(kind, {}) | parts
    match kind:
        case "layout":  # In version 1, this dictionary in a vote had a kind of its own.
            return parts
        case "graph":  # Version 1 stored None for a graph without notes.
            parts["notes"] = parts["notes"] or {}
        case "neighbor_vote" if "reached" not in parts:
            # Version 1 marked an unreached node only by a row of zeros.
            values = codecs.build_object(kind, parts | {"reached": None}).values
            parts["reached"] = values.map_rows(lambda rows: np.any(rows, axis=1), bool)
        case "letter_model" if "counts" not in parts:
            # Version 4 stored the words and the phones of each letter, instead of their counts.
            parts["counts"] = count_in_contexts(parts["words"], parts["choices"])
        case "aligner" if "boundaries" not in parts:  # Version 4 had only a detector, or None.
            parts["boundaries"] = _upgrade_detector(parts["detector"])
        case "local_expansion":  # Up to version 4, a local basis had a kind of its own.
            return codecs.build_object("kernel_expansion", parts | {"sigma": None})
        case "network":  # Up to version 4, a `SupervisedMLP` stored its two layers by name.
            hidden = (parts["hidden_weights"], parts["hidden_bias"])
            return Network.from_layers([hidden, (parts["output_weights"], parts["output_bias"])])
        case "skops":  # Up to version 4, every scikit-learn classifier was a skops archive.
            archive = parts["archive"].tobytes()
            return convert_to_arrays(_read_skops_records(archive)) or load_archive(archive)
    return codecs.build_object(kind, parts)


def _upgrade_table_columns(encoder: Parts) -> Parts:
    """Version 2 stored a table's columns as parallel lists, and knew only numbers and categories.

    Version 1 stored only the names, which is how a model of named numeric columns is stored today.
    """
    medians, columns = iter(encoder["medians"] or []), []
    for name, categories in zip(encoder["columns"], encoder["categories"], strict=True):
        if categories is None:
            column = {"name": name, "kind": "numbers", "median": next(medians, None)}
        else:
            column = {"name": name, "kind": "categories", "categories": categories}
        columns.append(COLUMN_PARTS | column)
    return {"columns": encoder["columns"], "encoded_columns": columns, "text_encoding": "ascii"}


def _upgrade_revision(settings: Parts) -> Parts:
    """Up to version 4, the revision of a pretrained model's folder hashed only its top level.

    It included a file manager's files if these existed at the time, so both variants are tried.
    """
    if not settings.get("revision") or not (folder := Path(str(settings.get("model")))).is_dir():
        return settings
    files = {path.name: file_digest(path) for path in sorted(folder.iterdir()) if path.is_file()}
    own = [found for name, found in files.items() if not FILE_MANAGER_FILE.fullmatch(name)]
    if settings["revision"] not in (digest(own), digest(list(files.values()))):
        return settings
    return settings | {"revision": resolve_revision(str(folder), None, extra="text")}


def _upgrade_text_encoder(parts: Parts) -> Parts:
    """In version 4, a sentence encoder truncated long texts. TF-IDF is unchanged."""
    return _upgrade_revision(parts) | {"whole_text": False} if "model" in parts else parts


def _measure_coverage(predictor: object, encoder: Parts) -> Parts | None:
    """Versions 1 and 2 stored no ranges of the columns, but a propagation model holds its rows."""
    geometry = predictor.graph.geometry if isinstance(predictor, NeighborVote) else None
    if geometry is None or geometry.space.unit_length:
        return None
    rows = geometry.rows
    n_categorical = sum(c["kind"] == "categories" for c in encoder.get("encoded_columns", []))
    n_numeric = len(encoder.get("columns") or []) - n_categorical
    serial = [at for at in range(n_numeric) if are_consecutive(to_dense(rows[:][:, [at]]).ravel())]
    return codecs.COVERAGE.split(Coverage.measure(rows, n_numeric, serial))


def read_model(folder: Path) -> tuple[Parts, Parts]:
    """Return a saved model's `info` and its decoded content, both in today's format."""
    entry = read_entry(folder, "model", codecs.MODEL_VERSION, detach=True)
    version = json.loads((folder / MANIFEST).read_text("utf-8-sig"))["format_version"]
    info: Parts = {"features_code": None, **entry.info}
    content = ADDED_TO_CONTENT | codecs.decode(info["content"], entry, build_from_any_version)
    if "categories" in content["learnt"]:
        content["learnt"] = _upgrade_table_columns(content["learnt"])
    if version < 5:
        info["features"] = upgrade_features(_upgrade_revision(info["features"]))
        texts = content["learnt"].get("texts", {})
        texts.update({number: _upgrade_text_encoder(parts) for number, parts in texts.items()})
    if content["learnt"].get("has_typed_labels"):  # Version 4 kept a table's classes as text.
        content["classes"] = parse_class_names(content["classes"])
    is_speech = "_target_" in info["features"]
    if content["coverage"] is None and not is_speech:
        content["coverage"] = _measure_coverage(content["predictor"], content["learnt"])
    return info, content
