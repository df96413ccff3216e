"""Generate the command's files of methods, features, tuned settings and the graph.

Their values come from the classes and from the tables in `measureprop.labelling.defaults`. Only
the command has grids for `tune=paper`, so those are listed here.
"""

import inspect
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from sklearn.pipeline import Pipeline

from measureprop import Blend, PoissonMBO
from measureprop.app.config import CONFIG_DIR, Node
from measureprop.features import FrameFeatures
from measureprop.features.networks import PretrainedFeatures
from measureprop.graph.functions import GRAPH_FUNCTIONS
from measureprop.graph.settings import AUTO, GraphSettings
from measureprop.labelling.defaults import DEFAULT_METHODS, FEATURES, METHODS, TUNED
from measureprop.model_selection.candidates import default_candidates

GENERATED_GROUPS = ("method", "features", "tuned", "graph")
NOTICE = "# `python -m docs` generates this file. docs/configuration.md explains the keys.\n"
GRAPH = asdict(GraphSettings())
# The run sets these parameters itself, so they are not keys of the configuration.
SET_BY_THE_RUN = ("affinity", "unlabeled", "n_jobs", "warm_start", "column_scales")
SEED = "${seed}"

# The values that `tune=paper` tries. Those of measure propagation and SQ-Loss are the paper's, and
# the others are ours. NU_GRID is in descending order, which suits warm starts.
NU_GRID = [0.1, 0.01, 1e-4, 1e-6, 1e-8]
_PROPAGATION_GRID = {"mu": [1e-8, 1e-4, 0.01, 0.1], "nu": NU_GRID}
_KERNEL_GRID = {"sigma_factor": [0.2, 0.35, 0.7, 1.4], "deformation": [1e2, 1e4, 1e6]}
PAPER_GRIDS: dict[str, dict[str, Any]] = {
    "mp": _PROPAGATION_GRID,
    "mp_no_entropy": _PROPAGATION_GRID | {"nu": [0.0]},
    "mp_short": _PROPAGATION_GRID,
    "mp_short_no_entropy": _PROPAGATION_GRID | {"nu": [0.0]},
    "mp_prior": {"mu": [0.01], "nu": [0.03, 0.01, 3e-3, 1e-3, 1e-4]},
    "mp_smoothed": {"mu": [0.01], "nu": ["auto", 0.1, 0.01, 1e-3]},
    "sq_loss": _PROPAGATION_GRID,
    "poisson": {"class_proportions": [None, "labels"]},
    "mbo": {"n_steps": [4, 8, 16]},
    "smoothed": {"n_steps": [2, 10], "C": [1.0, 10.0, 100.0]},
    "self_trained": {"noise": [0.6, 1.0], "graph_weight": [0.6, 1.2]},
    "probe": {"probe_weight": [0.1, 0.15, 0.2], "graph_weight": [0.25, 0.5]},
    "probe_alone": {"probe_weight": [0.1, 0.2, 0.3]},
    "bnsm": _KERNEL_GRID,
    "s3pcm": {"basis": ["gaussian"], **_KERNEL_GRID},
    "mlp": {"hidden_units": [128, 512], "l2": [0.1, 1.0, 3.0]},
    "logistic": {"C": [0.01, 0.1, 1.0, 10.0, 100.0]},
    "forest": {"max_features": ["sqrt", 0.3], "min_samples_leaf": [1, 3]},
    "nearest_neighbor": {"k": [1, 3, 5, 10]},
    "pseudo_label": {"C": [0.1, 1.0, 10.0], "threshold": [0.5, 0.75, 0.95]},
    "label_spreading": {"alpha": [0.2, 0.5, 0.9, 0.99]},
    "laplace": {"class_mass_normalization": [False, True]},
    "gcn": {"hidden_units": [16, 64], "weight_decay": [5e-5, 5e-4, 5e-3]},
}


class _Dumper(yaml.SafeDumper):
    """Writes a list of plain values on one line, and repeats values instead of aliasing them."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> Any:
        is_flat = not any(isinstance(item, dict | list) for item in sequence)
        return super().represent_sequence(tag, sequence, flow_style=is_flat)


def _find_public_path(kind: type) -> str:
    """Return the shortest path from which the class can be imported."""
    parts = kind.__module__.split(".")
    modules = (".".join(parts[: depth + 1]) for depth in range(len(parts)))
    module = next(name for name in modules if hasattr(import_module(name), kind.__name__))
    return f"{module}.{kind.__name__}"


def _to_node(value: Any) -> Any:
    """Describe an estimator for Hydra's `instantiate`, omitting parameters at their defaults."""
    if isinstance(value, list | tuple):
        return [_to_node(item) for item in value]
    if isinstance(value, Pipeline):
        steps = [_to_node(step) for _, step in value.steps]
        return {"_target_": "sklearn.pipeline.make_pipeline", "_args_": steps}
    if not hasattr(value, "get_params"):
        return value
    node = {"_target_": _find_public_path(type(value))}
    for name, parameter in inspect.signature(type(value)).parameters.items():
        if getattr(value, name) != parameter.default:
            node[name] = _to_node(getattr(value, name))
    return node


def _describe_candidate(estimator: Any) -> Node:
    """Return the node of one candidate of method=auto."""
    node = _to_node(estimator)
    if not node["_target_"].startswith("measureprop."):
        node["supervised"] = True
    if isinstance(estimator, PoissonMBO):  # No other candidate of ours draws random numbers.
        node["random_state"] = SEED
    return node


def _describe_method(name: str, estimator: Any) -> Node:
    """Return a method's file. It lists every parameter, so that overrides need no plus sign."""
    values = estimator.get_params(deep=False)
    # The class's own parameters come before those that it inherits.
    declared = (key for kind in type(estimator).__mro__ for key in inspect.get_annotations(kind))
    parameters = {key: values[key] for key in declared if key in values} | values
    keys = {
        key: _to_node(value)
        for key, value in parameters.items()
        if key not in (*GRAPH, *SET_BY_THE_RUN, "random_state")
    }
    if isinstance(estimator, Blend):
        del keys["candidates"]
        candidates = {key: _describe_candidate(one) for key, one in default_candidates().items()}
        return {"method": {"name": name, "supervised": None, **keys, "candidates": candidates}}

    target = _find_public_path(type(estimator))
    content: Node = {"method": {"name": name, "_target_": target, **keys, "random_state": SEED}}
    if graph := {key: parameters[key] for key in GRAPH if parameters.get(key, AUTO) != AUTO}:
        content["graph"] = graph
    if grid := PAPER_GRIDS.get(name):
        content["paper_grid"] = grid = dict(grid)
        if "nu" in grid:  # A data set's file may replace the paper's values of nu.
            grid["nu"] = "${corpus_nu_grid}" if grid["nu"] is NU_GRID else grid["nu"]
            content["corpus_nu_grid"] = NU_GRID
    return content


def _describe_features(name: str, recipe: FrameFeatures) -> Node:
    target = f"{type(recipe).__module__}.{type(recipe).__name__}"  # Saved models store this path.
    keys = asdict(recipe)
    if not isinstance(recipe, PretrainedFeatures):  # An encoder works at one sample rate only.
        keys["sample_rate"] = f"${{oc.select:corpus_sample_rate,{recipe.sample_rate}}}"
    # The graph's defaults that all features share are in the files of the speech data sets.
    graph = {
        k: v for k, v in recipe.graph_defaults.items() if k not in FrameFeatures.graph_defaults
    }
    content = {"features": {"name": name, "_target_": target, **keys}, "graph": graph}
    if name not in DEFAULT_METHODS:
        return content
    return {"defaults": [{"optional /default_method": DEFAULT_METHODS[name]}], **content}


def _describe_graph(name: str, function: Any) -> Node:
    parameters = inspect.signature(function).parameters
    keys = {key: one.default for key, one in parameters.items() if key not in ("X", "n_jobs")}
    shared = ("metric", "covariance", "ordering", "temporal_weight", "discriminant_axes")
    keys |= {key: GRAPH[key] for key in shared}
    return {"name": name, "_target_": _find_public_path(function), **keys}


def _describe_tuned_settings(parameters: Node) -> Node:
    """Nest the arguments of `set_params`, so that `prior__l2` becomes the key `method.prior.l2`."""
    keys: Node = {}
    for name, value in parameters.items():
        *parents, last = name.split("__")
        node = keys
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    return {"method": keys}


def _to_yaml(content: Node, *, is_global: bool = True) -> str:
    header = "# @package _global_\n" if is_global else ""
    return header + NOTICE + yaml.dump(content, Dumper=_Dumper, sort_keys=False)


def generate_config_files() -> dict[Path, str]:
    """Return the text of each generated file."""
    knn = {key: value for key, value in GRAPH.items() if key != "graph_function"}
    texts = {
        "graph/knn": _to_yaml(knn, is_global=False),
        "features/none": _to_yaml({"name": "none"}, is_global=False),
    }
    for name, function in GRAPH_FUNCTIONS.items():
        texts[f"graph/{name}"] = _to_yaml(_describe_graph(name, function), is_global=False)
    for name, estimator in METHODS.items():
        texts[f"method/{name}"] = _to_yaml(_describe_method(name, estimator))
    for features, recipe in FEATURES.items():
        texts[f"features/{features}"] = _to_yaml(_describe_features(features, recipe))
        for method, parameters in TUNED.get(features, {}).items():
            texts[f"tuned/{features}_{method}"] = _to_yaml(_describe_tuned_settings(parameters))
    return {CONFIG_DIR / f"{name}.yaml": text for name, text in texts.items()}


def read_config_files() -> dict[Path, str]:
    """Return the text of each file that is now in the generated groups."""
    paths = (path for group in GENERATED_GROUPS for path in (CONFIG_DIR / group).glob("*.yaml"))
    return {path: path.read_text("utf-8") for path in paths}
