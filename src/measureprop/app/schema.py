"""The types and ranges of the configuration, checked before any work."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ByteSize, ConfigDict, Field, TypeAdapter, ValidationError

from measureprop._checks import InputError, check_number
from measureprop._threads import thread_count
from measureprop.app import CONFIG_DIR
from measureprop.graph.graph import GraphSettings

Count = Annotated[int, Field(ge=1, strict=True)]
Grid = dict[str, Annotated[list[Any], Field(min_length=1)]]
GRAPH_PARAMETERS = ("n_neighbors", "metric", "covariance", "bandwidth")
SET_BY_THE_RUN = ("affinity", "unlabeled", "n_jobs")


class Tune(BaseModel):
    model_config = ConfigDict(extra="forbid")
    method: Grid
    graph: Grid
    folds: Annotated[int, Field(ge=2)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    dataset: dict[str, Any]
    features: dict[str, Any]
    graph: dict[str, Any]
    method: dict[str, Any]
    tune: Tune
    paper_grid: Grid = {}
    corpus_sample_rate: int | None = None
    corpus_nu_grid: list[float] | None = None
    fraction: Annotated[float, Field(gt=0, le=1, strict=True)]
    labels_per_class: Count | None
    seed: Annotated[int, Field(ge=0, lt=2**32, strict=True)]
    threads: Count | None
    results_dir: str
    cache_dir: str | None
    memory_limit: Annotated[ByteSize, Field(gt=0)] | None
    checkpoint_seconds: Annotated[float, Field(ge=0)] | None
    export: bool
    suggest: Annotated[int, Field(ge=0, strict=True)]
    save_model: str | None
    load_model: str | None
    force: bool


@dataclass(frozen=True, kw_only=True)
class GraphOptions(GraphSettings):
    temporal_weight: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("temporal_weight", self.temporal_weight, at_least=0)


def _validated(kind: Any, values: dict[str, Any], prefix: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        fault = error.errors()[0]
        if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
            raise InputError(f"{prefix}{cause}") from None
        key = ".".join(map(str, fault["loc"][: 1 if prefix else None]))
        reason = (
            "is not a setting"
            if fault["type"] == "extra_forbidden"
            else f"is refused: {fault['msg'].lower()}"
        )
        raise InputError(f"{prefix}{key}={fault['input']!r} {reason}.") from None


def _arguments(node: dict[str, Any], group: str, default: Any = None) -> tuple[Any, dict[str, Any]]:
    try:
        kind = default or get_class(node["_target_"])
    except (ImportError, ValueError, KeyError) as error:
        raise InputError(
            f"{group}._target_ must name a class; got {node.get('_target_')!r}."
        ) from error
    arguments = {name: value for name, value in node.items() if name not in ("name", "_target_")}
    if unknown := arguments.keys() - inspect.signature(kind).parameters.keys():
        raise InputError(f"{group}.{min(unknown)} is not a setting of {kind.__name__}.")
    return kind, arguments


def build_component(node: dict[str, Any], group: str, default: Any = None) -> Any:
    """A data set, a feature recipe or graph options: dataclasses, whose annotations are the schema."""
    return _validated(*_arguments(node, group, default), f"{group}.")


def build_features(node: dict[str, Any]) -> Any:
    return build_component(node, "features") if "_target_" in node else None


def build_estimator(node: dict[str, Any], group: str = "method") -> Any:
    kind, arguments = _arguments(node, group)
    for name, value in arguments.items():
        if isinstance(value, dict) and "_target_" in value:
            arguments[name] = build_estimator(value, f"{group}.{name}")
    estimator = kind(**arguments)
    check = getattr(estimator, "_check_settings", None) or getattr(
        estimator, "_validate_params", lambda: None
    )
    try:
        check()
    except (ValueError, AttributeError) as error:
        raise InputError(f"{group}: {error}") from None
    return estimator


@dataclass
class Settings:
    options: Options
    source: Any
    features: Any
    graph: GraphOptions

    @property
    def results_dir(self) -> Path:
        return Path(self.options.results_dir).resolve()

    def n_threads(self, sharing: int = 1) -> int:
        return self.options.threads or max(1, thread_count(None) // sharing)

    def estimator(self, changes: dict[str, Any] | None = None) -> Any:
        return build_estimator(self.options.method | (changes or {}))

    def graph_with(self, changes: dict[str, Any]) -> GraphOptions:
        return build_component(self.options.graph | changes, "graph", GraphOptions)

    def as_dict(self) -> dict[str, Any]:
        return self.options.model_dump(
            mode="json", exclude={"paper_grid", "corpus_sample_rate", "corpus_nu_grid"}
        )


def read_settings(config: DictConfig) -> Settings:
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(str(error).splitlines()[0]) from None
    options: Options = _validated(Options, values, "")
    for name in (*options.method, *options.tune.method):
        if name in (*GRAPH_PARAMETERS, *SET_BY_THE_RUN):
            raise InputError(
                f"method.{name} has no effect here"
                + (f"; set graph.{name}." if name in GRAPH_PARAMETERS else ".")
            )
    source, features = build_component(options.dataset, "dataset"), build_features(options.features)
    settings = Settings(
        options, source, features, build_component(options.graph, "graph", GraphOptions)
    )
    settings.estimator()
    for grid, build in (
        (options.tune.method, settings.estimator),
        (options.tune.graph, settings.graph_with),
    ):
        for name, choices in grid.items():
            for choice in choices:
                build({name: choice})
    return settings


def compose_settings(overrides: list[str]) -> Settings:
    """The settings that these command-line overrides give."""
    try:
        with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            return read_settings(compose("config", overrides))
    except HydraException as error:
        raise InputError(str(error).splitlines()[0]) from None
