"""Predictors as .npy arrays plus JSON.

The names in KINDS, and their fields, are the file format: a change to them needs a new format version.
"""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop._checks import InputError
from measureprop._rows import ContextRows
from measureprop._storage import Entry, EntryWriter
from measureprop.estimators.predictors import (
    ClassifierPrior,
    KernelExpansion,
    NeighborVote,
    Network,
)
from measureprop.graph.csr import Csr
from measureprop.graph.graph import Geometry, Graph
from measureprop.graph.space import Space
from measureprop.graph.weights import Similarity
from measureprop.propagation.cpu.layout import Layout
from measureprop.propagation.solution import Readout

KINDS: dict[str, Any] = {
    "classifier_prior": ClassifierPrior,
    "context_rows": ContextRows,
    "geometry": Geometry,
    "graph": Graph,
    "kernel_expansion": KernelExpansion,
    "layout": Layout,
    "neighbor_vote": NeighborVote,
    "network": Network,
    "readout": Readout,
    "similarity": Similarity,
    "space": Space,
}
_NAMES = {kind: name for name, kind in KINDS.items()}


def encode(value: Any, writer: EntryWriter, path: str = "model") -> Any:
    """JSON for `value`; its arrays go to `writer`."""

    def tagged(kind: str, parts: dict[str, Any]) -> dict[str, Any]:
        return {
            "kind": kind,
            "parts": {name: encode(part, writer, f"{path}.{name}") for name, part in parts.items()},
        }

    if value is None or isinstance(value, str | bool | int | float | list):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        writer.save(**{path: value})
        return {"kind": "array", "name": path}
    if isinstance(value, dict):
        return tagged("dict", value)
    if isinstance(value, Csr):
        return tagged("edges", value._asdict())
    if sp.issparse(value):
        return tagged(
            "sparse",
            {
                "data": value.data,
                "indices": value.indices,
                "indptr": value.indptr,
                "shape": list(value.shape),
            },
        )
    if type(value) in _NAMES:
        return tagged(
            _NAMES[type(value)],
            {field.name.lstrip("_"): getattr(value, field.name) for field in fields(value)},
        )
    import skops.io  # a user's own prior; skops stores scikit-learn objects without pickling

    return tagged("skops", {"archive": np.frombuffer(skops.io.dumps(value), np.uint8)})


def _foreign_classifier(archive: np.ndarray) -> Any:
    import skops.io

    unknown = skops.io.get_untrusted_types(data=archive.tobytes())
    if strangers := [
        name for name in unknown if not name.startswith(("sklearn.", "numpy.", "scipy.sparse."))
    ]:
        raise InputError(
            f"The model's prior holds types from outside scikit-learn, which aren't loaded: {strangers}."
        )
    return skops.io.loads(archive.tobytes(), trusted=unknown)


def decode(value: Any, entry: Entry) -> Any:
    if not isinstance(value, dict):
        return value
    if value["kind"] == "array":
        return entry.arrays[value["name"]]
    parts = {name: decode(part, entry) for name, part in value["parts"].items()}
    builders = {
        "dict": dict,
        "edges": Csr.of,
        "sparse": lambda data, indices, indptr, shape: sp.csr_array(
            (data, indices, indptr), tuple(shape), copy=True
        ),
        "skops": _foreign_classifier,
    }
    if value["kind"] in builders:
        return builders[value["kind"]](**parts)  # type: ignore[operator]
    kind = KINDS[value["kind"]]
    return kind(**{field.name: parts[field.name.lstrip("_")] for field in fields(kind)})
