"""The data set and the features that the configuration names: ours, or the user's own."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

from measureprop.app.config import components
from measureprop.app.config.user_code import code_key, targets_in
from measureprop.datasets.function import FunctionSource
from measureprop.estimators.method import parameters_of
from measureprop.features.choice import PLAIN_FEATURES, Features
from measureprop.features.function import FunctionFeatures
from measureprop.features.loading import Source
from measureprop.features.recipes import FrameFeatures
from measureprop.labelling.model import Model
from measureprop.labelling.presets import Node
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError

AFTER_EXTRACTION = ("deltas", "normalize", "n_components", "context")
FEATURE_KEYS = (*(field.name for field in fields(FrameFeatures)), "frame_step")
DATASET_KEYS = ("unlabeled", "holdout")
RATE_NAMES = ("sample_rate", "samplerate", "sampling_rate", "sr", "fs", "rate")


def _split_off(node: Node, keys: tuple[str, ...], target: Callable[..., Any]) -> tuple[Node, Node]:
    """Separate our settings from the target's. A name that both know goes to the target."""
    taken = parameters_of(target)
    ours = {name: node[name] for name in keys if name in node and name not in taken}
    return ours, components.without(node, ours)


def _bound(target: Callable[..., Any], node: Node, key: str, *first: object) -> Callable[..., Any]:
    """Bind a function's settings, after checking that it can be called with them after `first`."""
    components.check_keys(target, node, key)
    arguments = components.built_arguments(node, key)
    try:
        inspect.signature(target).bind(*first, **arguments)
    except TypeError as error:
        raise InputError(f"{key}._target_={node['_target_']} can't be called: {error}.") from None
    return partial(target, **arguments)


def build_source(node: Node) -> Source:
    """Build one of our sources, or wrap a function that returns X and y or a `Dataset`."""
    target = components.target_of(node, "dataset")
    settings = components.without(node, ["name"])
    code = code_key(node, with_files=False)  # the data's own content is in its fingerprint
    if inspect.isclass(target) and hasattr(target, "load"):
        if code is not None:
            raise InputError(
                "dataset._target_ must be a function that returns X and y, or a Dataset."
            )
        return components.built_dataclass(target, settings, "dataset")
    ours, theirs = _split_off(settings, DATASET_KEYS, target)
    ours["function"] = _bound(target, theirs, "dataset")
    ours["title"] = str(node.get("name", target.__name__))
    ours["code"] = digest(code, theirs)
    return components.validated(FunctionSource, ours, "dataset.")


def _extractor(target: Callable[..., Any], node: Node) -> Callable[..., Any]:
    if not inspect.isclass(target):
        return _bound(target, node, "features", "samples")
    components.check_keys(target, node, "features")
    transformer = components.built(components.without(node, ["_partial_"]), "features")
    function = getattr(transformer, "transform", transformer)
    if not callable(function):
        raise InputError(f"features._target_={node['_target_']} has no transform(samples).")
    return function


def build_features(node: Node) -> Features:
    """Build one of our recipes, or wrap a function or transformer from samples to frames."""
    if "_target_" not in node:
        return Features(settings=node)
    target = components.target_of(node, "features")
    settings = components.without(node, ["name"])
    code = code_key(node)
    if inspect.isclass(target) and issubclass(target, FrameFeatures):
        recipe = components.built_dataclass(target, PLAIN_FEATURES | settings, "features")
        return Features(
            recipe, node, code and digest(code, components.without(settings, AFTER_EXTRACTION))
        )

    ours, theirs = _split_off(settings, FEATURE_KEYS, target)
    rate_name = next((name for name in RATE_NAMES if name in parameters_of(target)), None)
    if rate_name is not None:
        rate = theirs.setdefault(rate_name, settings.get("sample_rate", FrameFeatures.sample_rate))
        if ours.setdefault("sample_rate", rate) != rate:
            raise InputError(f"features.{rate_name} and features.sample_rate must be the same.")
    ours["function"] = _extractor(target, theirs)
    ours["title"] = node["_target_"]
    return Features(
        components.validated(FunctionFeatures, ours, "features."), node, digest(code, theirs)
    )


def read_model(path: str, named_features: Node) -> Model:
    """Open a saved model. It never chooses code to run: the command must name any of the user's."""

    def build(stored: Node) -> Features:
        third_party = {t for t in targets_in(stored) if not t.startswith("measureprop.features.")}
        if unnamed := third_party - set(targets_in(named_features)):
            raise InputError(
                f"{path} was fitted on features from outside measureprop ({min(unnamed)}). To run "
                f"that code, add its --config-dir and features={stored.get('name', '...')}."
            )
        return build_features(stored)

    return Model.read(path, build)
