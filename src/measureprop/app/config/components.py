"""Building objects from the configuration, with messages that name the key at fault."""

import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, TypeVar

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import TypeAdapter, ValidationError

from measureprop.app.config import Node
from measureprop.app.config.user_code import list_targets
from measureprop.estimators.method import inspect_parameters
from measureprop.utils.checks import InputError

Kind = TypeVar("Kind")
HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_convert_", "_recursive_")


def validate(kind: type[Kind], values: Node, prefix: str = "") -> Kind:
    """Convert values to a type, such as a dataclass. An error names its key after `prefix`."""
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        raise InputError(f"{prefix}{cause}")
    path = problem["loc"][:1] if prefix else problem["loc"]
    key = (prefix + ".".join(map(str, path))).rstrip(".")
    if problem["type"] == "missing":
        raise InputError(f"{key} must be set.")
    if problem["type"] == "extra_forbidden":
        raise InputError(f"{key}={problem['input']!r} is not a setting.")
    raise InputError(f"{key}={problem['input']!r} is refused: {problem['msg'].lower()}.")


def _find_root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def _explain_import_failure(path: str, cause: BaseException) -> str:
    """Return the end of a sentence that says why `path` could not be imported."""
    module, _, name = path.rpartition(".")
    if module in sys.modules and not hasattr(sys.modules[module], name):
        return f"doesn't exist: {module} has no {name}."
    reason = f"can't be imported: {type(cause).__name__}: {cause}."
    if isinstance(cause, ModuleNotFoundError):
        reason += " Your own modules are looked for in the --config-dir and the current folder."
    return reason


def import_target(node: Node, key: str) -> Callable[..., Any]:
    """Import the class or function that the node names."""
    path = node.get("_target_")
    if not isinstance(path, str):
        raise InputError(f"{key}._target_ must name a class or a function; got {path!r}.")
    try:
        return instantiate({"_target_": path, "_partial_": True}).func
    except InstantiationException as error:
        reason = _explain_import_failure(path, _find_root_cause(error))
        raise InputError(f"{key}._target_={path} {reason}") from None


def drop_keys(node: Node, keys: Collection[str]) -> Node:
    return {name: value for name, value in node.items() if name not in keys}


def check_keys(target: Callable[..., Any], node: Node, key: str) -> None:
    """Raise if this node, or one nested in it, has a key that its target doesn't take."""
    parameters = inspect_parameters(target)
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    for name, value in drop_keys(node, HYDRA_KEYS).items():
        if name not in parameters and not takes_any:
            raise InputError(f"{key}.{name} is not a setting of {target.__name__}.")
        if isinstance(value, dict) and "_target_" in value:
            check_keys(import_target(value, f"{key}.{name}"), value, f"{key}.{name}")


def build(node: Node, key: str) -> Any:
    """Call Hydra's `instantiate`, with plain lists and dicts for the arguments."""
    try:
        return instantiate(node, _convert_="all")
    except InstantiationException as error:
        raise InputError(f"{key}: {_find_root_cause(error)}") from None


def add_seed(node: Any, seed: int) -> Any:
    """Give the seed to each classifier in a node whose `random_state` would be None.

    A class may use the seed in its constructor, so it can't be set on the built object.
    """
    if isinstance(node, list):
        return [add_seed(item, seed) for item in node]
    if not isinstance(node, dict):
        return node
    node = {name: add_seed(value, seed) for name, value in node.items()}
    if "_target_" in node and "_args_" not in node:
        with suppress(InputError):  # A wrong target is reported when the node is built.
            target = import_target(node, "method")
            parameter = inspect_parameters(target).get("random_state")
            if parameter and hasattr(target, "fit"):
                value = node.get("random_state", parameter.default)
                if value is None or value is parameter.empty:
                    node["random_state"] = seed
    return node


def build_arguments(node: Node, key: str) -> Node:
    """Return the node's settings, with any nested nodes instantiated."""
    return {
        name: build({name: value}, key)[name] if list_targets(value) else value
        for name, value in drop_keys(node, HYDRA_KEYS).items()
    }


def build_dataclass(kind: Any, node: Node, key: str) -> Any:
    """Build a dataclass from a node, checking the settings against its annotations."""
    check_keys(kind, node, key)
    return validate(kind, build_arguments(node, key), f"{key}.")
