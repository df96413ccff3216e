"""The data set and the features that the configuration names: ours, or the user's own."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

from measureprop.app.config import Node, components
from measureprop.app.config.user_code import hash_code, list_targets
from measureprop.datasets.function import FunctionSource
from measureprop.estimators.method import inspect_parameters
from measureprop.features.choice import PLAIN_FEATURES, Features
from measureprop.features.loading import Source
from measureprop.features.recipes import FrameFeatures, FunctionFeatures
from measureprop.runtime.storage import digest
from measureprop.storage.model_folder import load_model
from measureprop.utils.checks import InputError
from measureprop.workflow.model import Model

# These settings apply to extracted frames, so changing them needs no new extraction.
AFTER_EXTRACTION = ("deltas", "normalize", "n_components", "context")
FEATURE_KEYS = (*(field.name for field in fields(FrameFeatures)), "frame_step")
DATASET_KEYS = ("unlabeled", "holdout")
# A function's parameter with one of these names is given the sample rate.
RATE_NAMES = ("sample_rate", "samplerate", "sampling_rate", "sr", "fs", "rate")


def _split_settings(
    node: Node, keys: tuple[str, ...], target: Callable[..., Any]
) -> tuple[Node, Node]:
    """Separate our settings from the target's. A name that both know goes to the target."""
    parameters = inspect_parameters(target)
    ours = {name: node[name] for name in keys if name in node and name not in parameters}
    return ours, components.drop_keys(node, ours)


def _bind(target: Callable[..., Any], node: Node, key: str, *first: object) -> Callable[..., Any]:
    """Bind a function's settings, after checking that it can be called with them after `first`."""
    components.check_keys(target, node, key)
    arguments = components.build_arguments(node, key)
    try:
        inspect.signature(target).bind(*first, **arguments)
    except TypeError as error:
        raise InputError(f"{key}._target_={node['_target_']} can't be called: {error}.") from None
    return partial(target, **arguments)


def build_source(node: Node) -> Source:
    """Build one of our sources, or wrap a function that returns X and y or a `Dataset`."""
    target = components.import_target(node, "dataset")
    settings = components.drop_keys(node, ["name"])
    code = hash_code(node, with_files=False)  # The data's fingerprint covers its files.
    if inspect.isclass(target) and hasattr(target, "load"):
        if code is not None:
            raise InputError(
                "dataset._target_ must be a function that returns X and y, or a Dataset."
            )
        return components.build_dataclass(target, settings, "dataset")
    ours, theirs = _split_settings(settings, DATASET_KEYS, target)
    ours["function"] = _bind(target, theirs, "dataset")
    ours["title"] = str(node.get("name", target.__name__))
    ours["code"] = digest(code, theirs)
    return components.validate(FunctionSource, ours, "dataset.")


def _build_extractor(target: Callable[..., Any], node: Node) -> Callable[..., Any]:
    """Return the function from samples to frames that a user's function or class provides."""
    if not inspect.isclass(target):
        return _bind(target, node, "features", "samples")
    components.check_keys(target, node, "features")
    transformer = components.build(components.drop_keys(node, ["_partial_"]), "features")
    function = getattr(transformer, "transform", transformer)
    if not callable(function):
        raise InputError(f"features._target_={node['_target_']} has no transform(samples).")
    return function


def build_features(node: Node) -> Features:
    """Build one of our recipes, or wrap a function or transformer from samples to frames."""
    if "_target_" not in node:
        return Features(settings=node)
    target = components.import_target(node, "features")
    settings = components.drop_keys(node, ["name"])
    code = hash_code(node)
    if inspect.isclass(target) and issubclass(target, FrameFeatures):
        recipe = components.build_dataclass(target, PLAIN_FEATURES | settings, "features")
        return Features(
            recipe, node, code and digest(code, components.drop_keys(settings, AFTER_EXTRACTION))
        )

    ours, theirs = _split_settings(settings, FEATURE_KEYS, target)
    rate_name = next((name for name in RATE_NAMES if name in inspect_parameters(target)), None)
    if rate_name is not None:
        rate = theirs.setdefault(rate_name, settings.get("sample_rate", FrameFeatures.sample_rate))
        if ours.setdefault("sample_rate", rate) != rate:
            raise InputError(f"features.{rate_name} and features.sample_rate must be the same.")
    ours["function"] = _build_extractor(target, theirs)
    ours["title"] = node["_target_"]
    return Features(
        components.validate(FunctionFeatures, ours, "features."), node, digest(code, theirs)
    )


def read_model(path: str, named_features: Node) -> Model:
    """Open a saved model. Third-party features are built only if the command names them too."""

    def build(stored: Node) -> Features:
        third_party = {t for t in list_targets(stored) if not t.startswith("measureprop.features.")}
        if unnamed := third_party - set(list_targets(named_features)):
            raise InputError(
                f"{path} was fitted on features from outside measureprop ({min(unnamed)}). To run "
                f"that code, add its --config-dir and features={stored.get('name', '...')}."
            )
        return build_features(stored)

    return load_model(path, build)
