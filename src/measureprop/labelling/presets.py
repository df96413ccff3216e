"""The defaults for each kind of data, features and method.

They are read from the command's own configuration files, so that the two can't disagree.
"""

import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml

from measureprop.utils.checks import check_choice

_PACKAGED = Path(__file__).resolve().parents[1] / "conf"
CONFIG_DIR = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).resolve().parents[3] / "conf"
Node = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Reads 1e-4 as a number, as Hydra does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+e-?\d+$"), None)


def _merged(base: Node, changes: Node) -> Node:
    nested = [name for name, value in changes.items() if isinstance(value, dict) and base.get(name)]
    return base | changes | {name: _merged(base[name], changes[name]) for name in nested}


def _read(group: str, name: str) -> Node:
    """Read a file over those that it extends. The groups that it chooses go under "choices"."""
    path = CONFIG_DIR / group / f"{name}.yaml"
    own = yaml.load(path.read_text("utf-8"), _Loader) if path.is_file() else {}
    base: Node = {"choices": {}}
    for entry in own.pop("defaults", []):
        if isinstance(entry, dict):
            base["choices"] |= {key.removeprefix("override /"): v for key, v in entry.items()}
        else:
            base = _merged(base, _read(group, entry))
    return _merged(base, own)


def names_in(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG_DIR / group).glob("*.yaml"))


def preset_name(group: str, choice: object) -> str | None:
    """Check the name of a preset, or find the first preset that builds this object's class."""
    if isinstance(choice, str):
        check_choice(group, choice, names_in(group))
        return choice
    for name in names_in(group):
        target = _read(group, name).get(group, {}).get("_target_", "")
        if target.rpartition(".")[2] == type(choice).__name__:
            return name
    return None


def default_choices(dataset: str) -> Node:
    """Return the names of the method and the features that the command uses for a data set."""
    return {"method": "mp", "features": "none"} | _read("dataset", dataset)["choices"]


def composed_presets(dataset: str, features: str | None, method: str | None) -> Node:
    """Merge the files in the order of conf/config.yaml. None stands for a user's own object."""
    config: Node = {"graph": {}, "features": {}}
    for group, name in (
        ("features", features),
        ("method", method),
        ("dataset", dataset),
        ("tuned", f"{features}_{method}"),
        ("tuned/datasets", f"{dataset}_{method}"),
    ):
        config = _merged(config, _read(group, str(name)))
    # The features of a corpus of telephone speech refer to its sample rate.
    if isinstance(config["features"].get("sample_rate"), str):
        config["features"]["sample_rate"] = config.get("corpus_sample_rate", 16000)
    return config


def built_preset(node: Any) -> Any:
    """Build the estimator of one of our own files. Its seed is left for the Labeller to set."""
    if not isinstance(node, dict) or "_target_" not in node:
        return node
    ignored = ("_target_", "name", "random_state")
    arguments = {name: built_preset(value) for name, value in node.items() if name not in ignored}
    return resolve_name(node["_target_"])(**arguments)
