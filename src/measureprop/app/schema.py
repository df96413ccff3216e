"""The types and ranges of the configuration, checked before any work."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field

from measureprop._checks import InputError
from measureprop._storage import digest
from measureprop._threads import granted_threads, thread_count
from measureprop.app import CONFIG_DIR
from measureprop.app.arguments import NAME_A_METHOD, as_typed, check_method_is_named
from measureprop.app.candidates import Candidates
from measureprop.app.class_settings import with_class_mappings
from measureprop.app.components import Node, built_dataclass, validated
from measureprop.app.method import Method
from measureprop.app.record import flattened
from measureprop.app.sources import Features, build_features, build_source
from measureprop.app.user_code import code_key
from measureprop.datasets.dataset import Source
from measureprop.graph.settings import GraphSettings

WITHOUT_EFFECT_ON_RESULTS = (
    "threads",
    "results_dir",
    "cache_dir",
    "checkpoint_seconds",
    "force",
    "repeat",
)
ONLY_REFERRED_TO = {"paper_grid", "corpus_sample_rate", "corpus_nu_grid"}


def _with_dotted_names(grid: object) -> object:
    return flattened(grid) if isinstance(grid, dict) else grid


Count = Annotated[int, Field(ge=1, strict=True)]
Choices = Annotated[list[Any], Field(min_length=1)]
Grid = Annotated[dict[str, Choices], BeforeValidator(_with_dotted_names)]


class Tune(BaseModel):
    """The `tune` group."""

    model_config = ConfigDict(extra="forbid")
    method: Grid
    graph: Grid
    folds: Annotated[int, Field(ge=2)]

    @property
    def has_grid(self) -> bool:
        return bool(self.method or self.graph)


class Options(BaseModel):
    """conf/config.yaml explains each."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    dataset: Node
    features: Node
    graph: Node
    method: Node
    tune: Tune
    paper_grid: Grid = {}
    corpus_sample_rate: int | None = None
    corpus_nu_grid: list[float] | None = None
    fraction: Annotated[float, Field(gt=0, le=1, strict=True)]
    labels_per_class: Count | None
    draw: Literal["rows", "utterances"] = "rows"
    decoder: Literal["sequence", "min_duration"] = "sequence"
    seed: Annotated[int, Field(ge=0, lt=2**32, strict=True)]
    threads: Count | None
    results_dir: str
    cache_dir: str | None
    memory_limit: Annotated[ByteSize, Field(gt=0)] | None
    checkpoint_seconds: Annotated[float, Field(ge=0)] | None
    export: bool
    suggest: Annotated[int, Field(ge=0, strict=True)]
    suspects: Annotated[int, Field(ge=0, strict=True)] = 0
    calibrate: bool | None = None
    supervised_baseline: bool = True
    save_model: str | None
    load_model: str | None
    force: bool
    repeat: str | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options, and the parts of a run that they name."""

    options: Options
    source: Source
    features: Features
    graph: GraphSettings
    method: Method
    candidates: Candidates | None  # of method=auto, for which `method` only stands in
    user_code: dict[str, str]  # a key for each group that names code from outside

    @property
    def results_dir(self) -> Path:
        return Path(self.options.results_dir).expanduser().resolve()

    @property
    def possible_methods(self) -> list[Method]:
        return list(self.candidates.methods) if self.candidates else [self.method]

    @property
    def title(self) -> str:
        dataset = self.options.dataset
        return f"{self.method.name} on {dataset.get('name', dataset['_target_'])}"

    def n_threads(self, sharing: int = 1) -> int:
        """For one of `sharing` processes on the same cores. A grant is each process's own."""
        if granted_threads():
            sharing = 1
        return self.options.threads or max(1, thread_count(None) // sharing)

    def graph_with(self, changes: dict[str, Any]) -> GraphSettings:
        return built_dataclass(GraphSettings, self.options.graph | changes, "graph")

    def as_dict(self) -> dict[str, Any]:
        return self.options.model_dump(mode="json", exclude=ONLY_REFERRED_TO)

    def key(self) -> str:
        """Runs with the same key, data and measureprop give the same results."""
        settings = self.as_dict()
        for name in WITHOUT_EFFECT_ON_RESULTS:
            del settings[name]
        return digest(settings, self.user_code)


def _resolved(config: DictConfig) -> Any:
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        if "'paper_grid' not found" in str(error) and "candidates" in config.method:
            raise InputError(f"method=auto can't go with tune. {NAME_A_METHOD}") from None
        if "'paper_grid' not found" in str(error):
            raise InputError(
                "tune=paper needs a paper_grid in the method's file. Or give a grid here, "
                "as in '+tune.method.C=[0.1,1,10]'."
            ) from None
        raise InputError(str(error).splitlines()[0]) from None


def _user_code(options: Options) -> dict[str, str]:
    keys = {
        "dataset": code_key(options.dataset, with_files=False),
        "features": code_key(options.features),
        "method": code_key([options.method, options.tune.method]),
    }
    return {group: key for group, key in keys.items() if key is not None}


def read_settings(config: DictConfig) -> Settings:
    """Check the configuration, and every value of its grid."""
    options = validated(Options, _resolved(config))
    options.method = with_class_mappings(options.method)
    method, candidates = Method(options.method, options.seed), None
    if "candidates" in options.method and "_target_" not in options.method:
        if options.tune.has_grid:
            raise InputError(f"method=auto can't go with tune. {NAME_A_METHOD}")
        candidates = Candidates.of(options.method, options.seed)
        method = candidates.stand_in(method.name)
    settings = Settings(
        options=options,
        source=build_source(options.dataset),
        features=build_features(options.features),
        graph=built_dataclass(GraphSettings, options.graph, "graph"),
        method=method,
        candidates=candidates,
        user_code=_user_code(options),
    )
    settings.method.check()
    for name, choices in options.tune.method.items():
        for choice in choices:
            settings.method.with_changes({name: choice}).check()
    for name, choices in options.tune.graph.items():
        if not settings.method.takes_graph:
            raise InputError(
                f"tune.graph.{name} has no effect: {settings.method.name} has no graph."
            )
        for choice in choices:
            settings.graph_with({name: choice})
    return settings


def compose_settings(overrides: list[str], config_dir: Path | None = None) -> Settings:
    """The settings that these command-line overrides give."""
    overrides = [as_typed(override) for override in overrides]
    check_method_is_named(overrides)
    if config_dir is not None:
        overrides = [f"hydra.searchpath=['file://{config_dir}']", *overrides]
    try:
        with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            return read_settings(compose("config", overrides))
    except HydraException as error:
        raise InputError(str(error).splitlines()[0]) from None
