"""Building the method, the graph, the data set and the features that the configuration names.

Each is ours or the user's own. The argument `key` is a node's place in the configuration, such as
"method.prior", by which an error names the setting at fault.
"""

import inspect
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import deepcopy
from dataclasses import fields
from functools import cache, partial
from typing import Any, TypeVar

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import TypeAdapter, ValidationError
from sklearn.utils import get_tags

from measureprop.app.config import Node
from measureprop.app.config.user_code import hash_code, list_targets
from measureprop.app.tracking.record import hash_source
from measureprop.datasets.function import FunctionSource
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.method import Method, inspect_parameters, set_nested
from measureprop.estimators.third_party import CLASS_SETTINGS, is_from_scikit_learn
from measureprop.features.choice import BASE_RECIPE_DEFAULTS, Features
from measureprop.features.loading import Source
from measureprop.features.recipes import FrameFeatures, FunctionFeatures
from measureprop.graph.functions import GraphFunction
from measureprop.graph.settings import GRAPH_PARAMETERS, GraphSettings
from measureprop.model_selection.blend import Blend
from measureprop.runtime.storage import digest
from measureprop.storage.model_folder import load_model
from measureprop.utils.checks import InputError
from measureprop.utils.text import parse_mapping
from measureprop.workflow.model import Model

Kind = TypeVar("Kind")
HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_convert_", "_recursive_")
COMMAND_KEYS = ("name", "supervised")  # A method's estimator is not given these keys.
SET_BY_THE_RUN = ("affinity", "unlabeled", "n_jobs")
# These settings apply to extracted frames, so changing them needs no new extraction.
AFTER_EXTRACTION = ("deltas", "normalize", "n_components", "context")
# With a user's function, these keys are settings of our wrapper, unless the function takes them.
FEATURE_KEYS = (*(field.name for field in fields(FrameFeatures)), "frame_step")
DATASET_KEYS = ("unlabeled", "holdout")
# A function's parameter with one of these names is given the sample rate.
RATE_NAMES = ("sample_rate", "samplerate", "sampling_rate", "sr", "fs", "rate")
_make_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)  # Building one is slow.


def validate(kind: type[Kind], values: Node, prefix: str = "") -> Kind:
    """Convert values to a type, such as a dataclass. An error names its key after `prefix`."""
    try:
        return _make_adapter(kind).validate_python(values)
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


def _import_target(node: Node, key: str) -> Callable[..., Any]:
    """Import the class or function that the node names."""
    path = node.get("_target_")
    if not isinstance(path, str):
        raise InputError(f"{key}._target_ must name a class or a function; got {path!r}.")
    try:
        return instantiate({"_target_": path, "_partial_": True}).func
    except InstantiationException as error:
        cause = _find_root_cause(error)
    module, _, name = path.rpartition(".")
    if module in sys.modules and not hasattr(sys.modules[module], name):
        raise InputError(f"{key}._target_={path} doesn't exist: {module} has no {name}.")
    message = f"{key}._target_={path} can't be imported: {type(cause).__name__}: {cause}."
    if isinstance(cause, ModuleNotFoundError):
        message += " Your own modules are looked for in the --config-dir and the current folder."
    raise InputError(message)


def drop_keys(node: Node, keys: Collection[str]) -> Node:
    return {name: value for name, value in node.items() if name not in keys}


def _check_keys(target: Callable[..., Any], node: Node, key: str) -> None:
    """Raise if this node, or one nested in it, has a key that its target doesn't take."""
    parameters = inspect_parameters(target)
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    for name, value in drop_keys(node, HYDRA_KEYS).items():
        if name not in parameters and not takes_any:
            raise InputError(f"{key}.{name} is not a setting of {target.__name__}.")
        if isinstance(value, dict) and "_target_" in value:
            _check_keys(_import_target(value, f"{key}.{name}"), value, f"{key}.{name}")


def _instantiate(node: Node, key: str) -> Any:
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
            target = _import_target(node, "method")
            parameter = inspect_parameters(target).get("random_state")
            if parameter and hasattr(target, "fit"):
                value = node.get("random_state", parameter.default)
                if value is None or value is parameter.empty:
                    node["random_state"] = seed
    return node


def _build_arguments(node: Node, key: str) -> Node:
    """Return the node's settings, with any nested nodes instantiated."""
    return {
        name: _instantiate({name: value}, key)[name] if list_targets(value) else value
        for name, value in drop_keys(node, HYDRA_KEYS).items()
    }


def build_dataclass(kind: Any, node: Node, key: str) -> Any:
    """Build a dataclass from a node, checking the settings against its annotations."""
    _check_keys(kind, node, key)
    return validate(kind, _build_arguments(node, key), f"{key}.")


def parse_class_mappings(node: Node) -> Node:
    """Parse per-class settings, such as {rare:5}, that `quote_override` has passed on as text."""
    parsed = dict(node)
    for name in CLASS_SETTINGS:
        text = node.get(name)
        if isinstance(text, str) and text.startswith("{"):
            pairs = parse_mapping(text, f"method.{name}", "{rare:5,common:1}")
            try:
                parsed[name] = {label: float(value) for label, value in pairs.items()}
            except ValueError:
                raise InputError(f"method.{name}={text} needs a number for each class.") from None
    return parsed


def _check_no_ignored_keys(node: Node, *, is_candidate: bool) -> None:
    """Raise if the node sets a parameter of one of our estimators that the run would overwrite."""
    for name in node:
        if name in GRAPH_PARAMETERS and not is_candidate:
            raise InputError(f"method.{name} has no effect here; set graph.{name}.")
        if name in SET_BY_THE_RUN:
            raise InputError(f"method.{name} has no effect here.")


def _build_estimator(node: Node, is_candidate: bool, changes: dict[str, Any]) -> Any:
    """Build an estimator, with the `changes` of one cell of a tuning grid.

    The changes go to the constructors where they can, so that a class needs no `set_params`.
    """
    node, nested = deepcopy(drop_keys(node, COMMAND_KEYS)), {}
    for name, value in changes.items():
        parent, _, child = name.replace("__", ".").partition(".")
        if not child:
            node[name] = value
        elif isinstance(node.get(parent), dict) and "." not in child:
            node[parent][child] = value
        else:
            nested[name] = value
    if isinstance(node.get("prior"), dict):  # It may have been included from a method's file.
        node["prior"] = drop_keys(node["prior"], COMMAND_KEYS)
    _check_keys(_import_target(node, "method"), node, "method")
    estimator = set_nested(_instantiate(node, "method"), nested)
    if isinstance(estimator, PartlyLabelledClassifier):
        _check_no_ignored_keys(node, is_candidate=is_candidate)
    return estimator


def _build_blend(node: Node) -> Blend:
    """Build method=auto. Each candidate is a node like a method's own, and null leaves it out."""
    if node.get("supervised") is not None:
        raise InputError("method.supervised applies to each candidate, and not to method=auto.")
    settings = drop_keys(node, COMMAND_KEYS)
    _check_keys(Blend, settings, "method")
    _check_no_ignored_keys(settings, is_candidate=False)
    nodes = validate(dict[str, Node | None], node["candidates"], "method.candidates.")
    settings["candidates"] = {
        name: build_method(candidate, is_candidate=True)
        for name, candidate in nodes.items()
        if candidate is not None
    }
    return Blend(**settings)


def build_method(node: Node, *, is_candidate: bool = False) -> Method:
    """Build the method of a node. Only a candidate of method=auto may have the graph's keys."""
    if "candidates" in node and "_target_" not in node:
        return Method(_build_blend(node), node.get("name", "auto"))
    make = partial(_build_estimator, node, is_candidate)
    estimator = make({})
    name = str(node.get("name") or node["_target_"].rpartition(".")[2])
    return Method(estimator, name, node.get("supervised") or False, make=make)


def _split_settings(
    node: Node, keys: tuple[str, ...], target: Callable[..., Any]
) -> tuple[Node, Node]:
    """Separate our settings from the target's. A name that both know goes to the target."""
    parameters = inspect_parameters(target)
    ours = {name: node[name] for name in keys if name in node and name not in parameters}
    return ours, drop_keys(node, ours)


def _bind_settings(target: Callable[..., Any], node: Node, key: str, *inputs: object) -> Any:
    """Bind a function's settings. `inputs` stand in for the arguments that it will get later."""
    _check_keys(target, node, key)
    arguments = _build_arguments(node, key)
    try:
        inspect.signature(target).bind(*inputs, **arguments)
    except TypeError as error:
        raise InputError(f"{key}._target_={node['_target_']} can't be called: {error}.") from None
    return partial(target, **arguments)


def build_source(node: Node) -> Source:
    """Build one of our sources, or wrap a function that returns X and y or a `Dataset`."""
    target = _import_target(node, "dataset")
    settings = drop_keys(node, ["name"])
    code = hash_code(node, with_files=False)  # The data's fingerprint covers its files.
    if inspect.isclass(target) and hasattr(target, "load"):
        if code is not None:
            raise InputError(
                "dataset._target_ must be a function that returns X and y, or a Dataset."
            )
        return build_dataclass(target, settings, "dataset")
    ours, theirs = _split_settings(settings, DATASET_KEYS, target)
    ours["function"] = _bind_settings(target, theirs, "dataset")
    ours["title"] = str(node.get("name", target.__name__))
    ours["code"] = digest(code, theirs)
    return validate(FunctionSource, ours, "dataset.")


def build_graph(node: Node) -> GraphSettings:
    """Build the settings of our kNN graph or, with a `_target_`, of a function's graph."""
    if "_target_" not in node:
        return build_dataclass(GraphSettings, node, "graph")
    target = _import_target(node, "graph")
    ours, theirs = _split_settings(drop_keys(node, ["name"]), GRAPH_PARAMETERS, target)
    arguments = _bind_settings(target, theirs, "graph", "rows").keywords
    code = digest(hash_code(node) or hash_source(), theirs)
    ours["graph_function"] = GraphFunction(target, arguments, code)
    return validate(GraphSettings, ours, "graph.")


def _build_extractor(target: Callable[..., Any], node: Node) -> Callable[..., Any]:
    """Return the function from samples to frames that a user's function or class provides."""
    if not inspect.isclass(target):
        return _bind_settings(target, node, "features", "samples")
    _check_keys(target, node, "features")
    transformer = _instantiate(drop_keys(node, ["_partial_"]), "features")
    if is_from_scikit_learn(transformer) and get_tags(transformer).requires_fit:
        raise InputError(
            f"{target.__name__} must be fitted, so it suits only tables and arrays. For speech, "
            "features.n_components keeps the principal components of other features."
        )
    function = getattr(transformer, "transform", transformer)
    if not callable(function):
        raise InputError(f"features._target_={node['_target_']} has no transform(samples).")
    return function


def _builds_transformer(target: Callable[..., Any], node: Node) -> bool:
    """Return whether it is a class with `fit`, or a function that needs no samples to be called."""
    if inspect.isclass(target):
        return hasattr(target, "fit")
    first = next(iter(inspect_parameters(target).values()), None)
    return not first or first.default is not first.empty or bool({first.name, "_args_"} & {*node})


def build_features(node: Node, kind: str = "speech") -> Features:
    """Build one of our recipes, a user's features for speech, or a transformer of rows."""
    if "_target_" not in node:
        return Features(settings=node)
    target = _import_target(node, "features")
    settings = drop_keys(node, ["name"])
    if kind == "rows" and _builds_transformer(target, settings):
        _check_keys(target, settings, "features")
        return Features.from_transformer(_instantiate(settings, "features"))
    code = hash_code(node)
    if inspect.isclass(target) and issubclass(target, FrameFeatures):
        recipe = build_dataclass(target, BASE_RECIPE_DEFAULTS | settings, "features")
        return Features(recipe, node, code and digest(code, drop_keys(settings, AFTER_EXTRACTION)))

    ours, theirs = _split_settings(settings, FEATURE_KEYS, target)
    rate_name = next((name for name in RATE_NAMES if name in inspect_parameters(target)), None)
    if rate_name is not None:
        rate = theirs.setdefault(rate_name, settings.get("sample_rate", FrameFeatures.sample_rate))
        if ours.setdefault("sample_rate", rate) != rate:
            raise InputError(f"features.{rate_name} and features.sample_rate must be the same.")
    ours["function"] = _build_extractor(target, theirs)
    ours["title"] = node["_target_"]
    return Features(validate(FunctionFeatures, ours, "features."), node, digest(code, theirs))


def read_model(path: str, named_features: Node) -> Model:
    """Open a saved model. Third-party features are built only if the command names them too."""

    def build_stored(stored: Node) -> Features:
        third_party = {t for t in list_targets(stored) if not t.startswith("measureprop.features.")}
        if unnamed := third_party - set(list_targets(named_features)):
            raise InputError(
                f"{path} was fitted on features from outside measureprop ({min(unnamed)}). To run "
                f"that code, add its --config-dir and features={stored.get('name', '...')}."
            )
        return build_features(stored)

    return load_model(path, build_stored)
