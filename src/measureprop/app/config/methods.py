"""The method that the configuration names: ours, scikit-learn's, or the user's own class."""

from copy import deepcopy
from functools import partial
from typing import Any

from measureprop.app.config import Node
from measureprop.app.config.components import build, check_keys, drop_keys, import_target, validate
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.method import Method, set_nested
from measureprop.estimators.third_party import CLASS_SETTINGS
from measureprop.graph.settings import GRAPH_PARAMETERS
from measureprop.model_selection.blend import Blend
from measureprop.utils.checks import InputError
from measureprop.utils.text import typed_mapping

OUR_KEYS = ("name", "supervised")  # These keys are for the command, and not for the estimator.
SET_BY_THE_RUN = ("affinity", "unlabeled", "n_jobs")


def parse_class_mappings(node: Node) -> Node:
    """Parse the settings by class, such as {rare:5}, that the command line passed on as text."""
    parsed = dict(node)
    for name in CLASS_SETTINGS:
        text = node.get(name)
        if isinstance(text, str) and text.startswith("{"):
            pairs = typed_mapping(text, f"method.{name}", "{rare:5,common:1}")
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
    """Build an estimator with tuning's `changes`, so that it needs no `set_params` to be tuned."""
    node, nested = deepcopy(drop_keys(node, OUR_KEYS)), {}
    for name, value in changes.items():
        parent, _, child = name.replace("__", ".").partition(".")
        if not child:
            node[name] = value
        elif isinstance(node.get(parent), dict) and "." not in child:
            node[parent][child] = value
        else:
            nested[name] = value
    if isinstance(node.get("prior"), dict):  # It may have been included from a method's file.
        node["prior"] = drop_keys(node["prior"], OUR_KEYS)
    check_keys(import_target(node, "method"), node, "method")
    estimator = set_nested(build(node, "method"), nested)
    if isinstance(estimator, PartlyLabelledClassifier):
        _check_no_ignored_keys(node, is_candidate=is_candidate)
    return estimator


def _build_blend(node: Node) -> Blend:
    """Build method=auto. Each candidate is a node like a method's own, and null leaves it out."""
    if node.get("supervised") is not None:
        raise InputError("method.supervised applies to each candidate, and not to method=auto.")
    settings = drop_keys(node, OUR_KEYS)
    check_keys(Blend, settings, "method")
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
