"""The data set and the features that the configuration names: ours, or the user's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any

from measureprop._checks import InputError
from measureprop._storage import digest
from measureprop.app.components import (
    Node,
    built,
    built_arguments,
    built_dataclass,
    check_keys,
    parameters_of,
    target_of,
    validated,
    without,
)
from measureprop.app.user_code import code_key
from measureprop.datasets.dataset import Source
from measureprop.datasets.outside import ClassSource, FunctionSource
from measureprop.features.outside import OutsideFeatures
from measureprop.features.recipes import FrameFeatures

AFTER_EXTRACTION = ("deltas", "normalize", "n_components", "context")
FEATURE_KEYS = (*(field.name for field in fields(FrameFeatures)), "frame_step")
DATASET_KEYS = ("unlabeled", "holdout")
RATE_NAMES = ("sample_rate", "samplerate", "sampling_rate", "sr", "fs", "rate")


@dataclass(frozen=True)
class Features:
    """A recipe, if the data is audio, and a key for any of the user's own code behind it."""

    recipe: FrameFeatures | None = None
    code: str | None = None


def _split_off(node: Node, keys: tuple[str, ...], target: Callable[..., Any]) -> tuple[Node, Node]:
    """The settings that are ours, and the target's. Where both know a name, the target gets it."""
    taken = parameters_of(target)
    ours = {name: node[name] for name in keys if name in node and name not in taken}
    return ours, without(node, ours)


def _bound(target: Callable[..., Any], node: Node, key: str, *first: object) -> Callable[..., Any]:
    """The function with its settings filled in, once it is sure to take them after `first`."""
    check_keys(target, node, key)
    arguments = built_arguments(node, key)
    try:
        inspect.signature(target).bind(*first, **arguments)
    except TypeError as error:
        raise InputError(f"{key}._target_={node['_target_']} can't be called: {error}.") from None
    return partial(target, **arguments)


def build_source(node: Node) -> Source:
    """A class with `load`, or a function that returns X and y or a `Dataset`."""
    target = target_of(node, "dataset")
    settings = without(node, ["name"])
    code = code_key(node, with_files=False)  # the data's own content is in its fingerprint
    if inspect.isclass(target) and hasattr(target, "load"):
        if is_dataclass(target):
            source = built_dataclass(target, settings, "dataset")
        else:
            check_keys(target, settings, "dataset")
            source = built(settings, "dataset")
        return source if code is None else ClassSource(source, digest(code, settings))
    ours, theirs = _split_off(settings, DATASET_KEYS, target)
    ours["function"] = _bound(target, theirs, "dataset")
    ours["title"] = str(node.get("name", target.__name__))
    ours["code"] = digest(code, theirs)
    return validated(FunctionSource, ours, "dataset.")


def _extractor(target: Callable[..., Any], node: Node) -> Callable[..., Any]:
    if not inspect.isclass(target):
        return _bound(target, node, "features", "samples")
    check_keys(target, node, "features")
    transformer = built(without(node, ["_partial_"]), "features")
    function = getattr(transformer, "transform", transformer)
    if not callable(function):
        raise InputError(f"features._target_={node['_target_']} has no transform(samples).")
    return function


def build_features(node: Node) -> Features:
    """One of our recipes, or a function or transformer from samples to frames."""
    if "_target_" not in node:
        return Features()
    target = target_of(node, "features")
    settings = without(node, ["name"])
    code = code_key(node)
    if inspect.isclass(target) and issubclass(target, FrameFeatures):
        recipe = built_dataclass(target, settings, "features")
        return Features(recipe, code and digest(code, without(settings, AFTER_EXTRACTION)))

    ours, theirs = _split_off(settings, FEATURE_KEYS, target)
    rate_name = next((name for name in RATE_NAMES if name in parameters_of(target)), None)
    if rate_name is not None:
        rate = theirs.setdefault(rate_name, settings.get("sample_rate", FrameFeatures.sample_rate))
        if ours.setdefault("sample_rate", rate) != rate:
            raise InputError(f"features.{rate_name} and features.sample_rate must be the same.")
    ours["function"] = _extractor(target, theirs)
    ours["title"] = node["_target_"]
    return Features(validated(OutsideFeatures, ours, "features."), digest(code, theirs))
