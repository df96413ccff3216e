"""The method that the configuration names: ours, scikit-learn's, or the user's own class."""

from copy import deepcopy
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat

from measureprop.app.config.components import built, check_keys, target_of, validated, without
from measureprop.estimators.base import GRAPH_PARAMETERS, PartlyLabelledClassifier
from measureprop.estimators.method import Method, set_nested
from measureprop.labelling.presets import Node
from measureprop.model_selection.blend import Blend
from measureprop.model_selection.learner import CLASS_SETTINGS
from measureprop.utils.checks import InputError
from measureprop.utils.text import typed_mapping

Share = PositiveFloat
OUR_KEYS = ("name", "supervised")
SET_BY_THE_RUN = ("affinity", "unlabeled", "n_jobs")


class _AutoKeys(BaseModel):
    """The keys of conf/method/auto.yaml."""

    model_config = ConfigDict(extra="forbid")
    name: str
    supervised: None = None
    class_weight: Literal["sqrt_balanced", "balanced"] | dict[Any, NonNegativeFloat] | None
    class_proportions: Literal["labels"] | dict[Any, Share] | list[Share] | None = None
    few_labels: str | None
    quick: list[str] | None = None
    candidates: dict[str, Node | None]


def with_class_mappings(node: Node) -> Node:
    """Read the mappings from class names that the command line passed on as text."""
    read = dict(node)
    for name in CLASS_SETTINGS:
        text = node.get(name)
        if isinstance(text, str) and text.startswith("{"):
            pairs = typed_mapping(text, f"method.{name}", "{rare:5,common:1}")
            try:
                read[name] = {label: float(value) for label, value in pairs.items()}
            except ValueError:
                raise InputError(f"method.{name}={text} needs a number for each class.") from None
    return read


def _estimator(node: Node, is_candidate: bool, changes: dict[str, Any]) -> Any:
    """Build it afresh from its settings, so that a class needs no `set_params` to be tuned."""
    node, within = deepcopy(without(node, OUR_KEYS)), {}
    for name, value in changes.items():
        parent, _, child = name.replace("__", ".").partition(".")
        if not child:
            node[name] = value
        elif isinstance(node.get(parent), dict) and "." not in child:
            node[parent][child] = value
        else:
            within[name] = value
    if isinstance(node.get("prior"), dict):  # It may be a method's own file.
        node["prior"] = without(node["prior"], OUR_KEYS)
    check_keys(target_of(node, "method"), node, "method")
    estimator = set_nested(built(node, "method"), within)
    for name in node if isinstance(estimator, PartlyLabelledClassifier) else ():
        if name in GRAPH_PARAMETERS and not is_candidate:
            raise InputError(f"method.{name} has no effect here; set graph.{name}.")
        if name in SET_BY_THE_RUN:
            raise InputError(f"method.{name} has no effect here.")
    return estimator


def build_method(node: Node, *, is_candidate: bool = False) -> Method:
    if "candidates" in node and "_target_" not in node:
        keys = validated(_AutoKeys, node, "method.")
        nodes = {name: one for name, one in keys.candidates.items() if one is not None}
        blend = Blend(
            {name: build_method(one, is_candidate=True) for name, one in nodes.items()},
            class_weight=keys.class_weight,
            class_proportions=keys.class_proportions,
            few_labels=keys.few_labels,
            quick=keys.quick or (),
        )
        return Method(blend, keys.name)
    make = partial(_estimator, node, is_candidate)
    estimator = make({})
    name = str(node.get("name") or node["_target_"].rpartition(".")[2])
    return Method(estimator, name, node.get("supervised") or False, make=make)
