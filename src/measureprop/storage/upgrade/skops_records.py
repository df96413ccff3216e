"""Reading an earlier model's skops archive under any version of scikit-learn."""

import io
import json
import zipfile
from types import SimpleNamespace
from typing import Any

import numpy as np

from measureprop.storage.skops_archives import SCHEMA


def read_records(archive: bytes) -> Any:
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
