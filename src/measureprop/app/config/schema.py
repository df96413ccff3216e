"""The types and ranges of the configuration, checked before any work."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field

from measureprop.app.config import WITHOUT_EFFECT_ON_RESULTS, Node
from measureprop.app.config.arguments import METHOD_ADVICE
from measureprop.app.config.components import (
    add_seed,
    build_features,
    build_graph,
    build_method,
    build_source,
    drop_keys,
    parse_class_mappings,
    validate,
)
from measureprop.app.config.user_code import hash_code
from measureprop.app.tracking.record import flatten
from measureprop.estimators.method import Method
from measureprop.features.choice import Features
from measureprop.features.loading import Source
from measureprop.graph.settings import GraphSettings
from measureprop.labelling.labeller import Labeller
from measureprop.model_selection.best_of import BestOf
from measureprop.model_selection.tuning import Grid
from measureprop.runtime.cluster import SINGLE_PROCESS, Cluster
from measureprop.runtime.settings import Runtime
from measureprop.runtime.storage import digest
from measureprop.runtime.threads import read_thread_limit, thread_count
from measureprop.utils.checks import InputError, use_command_line_names
from measureprop.workflow.model import Model
from measureprop.workflow.options import FitOptions

AUTO_IS_NOT_TUNED = f"method=auto can't go with tune. {METHOD_ADVICE}"
# With `load_model` the method is not used, and building it could import much of scikit-learn.
STAND_IN_FOR_MODEL = {"name": "a saved model", "_target_": "measureprop.MeasurePropagation"}


def _flatten_grid(grid: object) -> object:
    return flatten(grid) if isinstance(grid, dict) else grid


Count = Annotated[int, Field(ge=1, strict=True)]
Choices = Annotated[list[Any], Field(min_length=1)]
GridValues = Annotated[dict[str, Choices], BeforeValidator(_flatten_grid)]
Cell = Annotated[dict[str, Any], BeforeValidator(_flatten_grid)]


class Tune(BaseModel):
    """The `tune` group."""

    model_config = ConfigDict(extra="forbid")
    method: GridValues
    graph: GridValues
    folds: Annotated[int, Field(ge=2)]
    cells: list[Cell] = []
    start: Cell = {}
    restarts: list[Cell] = []


class Options(BaseModel):
    """The top-level keys, which conf/config.yaml explains."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    dataset: Node
    features: Node
    graph: Node
    method: Node
    tune: Tune
    # These three only supply values to other keys, by interpolation, and are not recorded.
    paper_grid: GridValues = Field({}, exclude=True)
    corpus_sample_rate: int | None = Field(None, exclude=True)
    corpus_nu_grid: list[float] | None = Field(None, exclude=True)
    fraction: Annotated[float, Field(gt=0, le=1, strict=True)]
    labels_per_class: Count | None
    draw: Literal["rows", "utterances"]
    draws: str | None
    label_noise: Annotated[float, Field(ge=0, le=1, strict=True)]
    decoder: Literal["sequence", "min_duration"]
    seed: Annotated[int, Field(ge=0, lt=2**32, strict=True)]
    threads: Count | None
    device: str
    results_dir: str
    out: str | None
    cache_dir: str | None
    memory_limit: Annotated[ByteSize, Field(gt=0)] | None
    checkpoint_seconds: Annotated[float, Field(ge=0)] | None
    export: bool
    suggest: Annotated[int, Field(ge=0, strict=True)]
    suspects: Annotated[int, Field(ge=0, strict=True)]
    calibrate: bool | None
    supervised_baseline: bool
    save_model: str | None
    load_model: str | None
    pictures: bool | None
    track: bool | None
    force: bool
    repeat: str | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked configuration, and the library's objects that were built from it."""

    options: Options
    source: Source
    features: Features
    graph: GraphSettings
    method: Method
    grid: Grid
    user_code: dict[str, str]  # It holds a hash for each group that names third-party code.

    @property
    def results_dir(self) -> Path:
        return Path(self.options.results_dir).expanduser().resolve()

    @property
    def title(self) -> str:
        dataset = self.options.dataset
        return f"{self.method.name} on {dataset.get('name', dataset['_target_'])}"

    def count_threads(self, n_processes: int = 1) -> int:
        """Return the number of threads for one of `n_processes` that share the cores."""
        if read_thread_limit():  # A launcher or a scheduler has already divided the cores.
            n_processes = 1
        return self.options.threads or max(1, thread_count(None) // n_processes)

    def build_fit_options(self) -> FitOptions:
        options = self.options
        return FitOptions(
            fraction=options.fraction,
            labels_per_class=options.labels_per_class,
            draw=options.draw,
            draws=options.draws,
            label_noise=options.label_noise,
            supervised_baseline=options.supervised_baseline,
            refit=any((options.export, options.save_model, options.suggest, options.suspects)),
            for_new_rows=bool(options.save_model),
            output_dir=Path(options.out or self.results_dir).expanduser().resolve(),
        )

    def build_labeller(
        self, cluster: Cluster = SINGLE_PROCESS, model: Model | None = None
    ) -> Labeller:
        """Build the Labeller that these settings describe, or one that applies a saved model."""
        options = self.options
        runtime = Runtime(
            threads=self.count_threads(cluster.ranks_sharing_cores),
            memory_limit=options.memory_limit and int(options.memory_limit),
            cache_dir=Path(options.cache_dir or self.results_dir / "cache").expanduser().resolve(),
            scratch_dir=self.results_dir / "scratch",
            checkpoint_seconds=options.checkpoint_seconds,
            comm=cluster.comm,
            device=options.device,
        )
        common: dict[str, Any] = {
            "decoder": options.decoder,
            "calibrate": options.calibrate,
            "runtime": runtime,
            "progress": False,  # The command shows it for the whole run.
            "random_state": options.seed,
        }
        if model is not None:
            return Labeller.load(model, **common)
        return Labeller(
            self.method, features=self.features, graph=asdict(self.graph), tune=self.grid, **common
        )

    def as_dict(self) -> dict[str, Any]:
        return self.options.model_dump(mode="json")

    def make_key(self) -> str:
        """Return a hash that is equal for settings that give the same results on the same data."""
        settings = drop_keys(self.as_dict(), WITHOUT_EFFECT_ON_RESULTS)
        if self.options.draws:  # Only this seed's rows count, so a file may move or gain seeds.
            settings["draws"] = self.build_fit_options().get_listed_rows(self.options.seed).tolist()
        return digest(settings, self.user_code)


def _resolve(config: DictConfig) -> Any:
    """Return the configuration as plain values, with its interpolations filled in."""
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        if "'paper_grid' not found" not in str(error):
            raise InputError(str(error).splitlines()[0]) from None
    if "candidates" in config.method:
        raise InputError(AUTO_IS_NOT_TUNED)
    raise InputError(
        "tune=paper needs a paper_grid in the method's file. Or give a grid here, "
        "as in '+tune.method.C=[0.1,1,10]'."
    )


@use_command_line_names()
def read_settings(config: DictConfig) -> Settings:
    """Check the configuration and every value of its grid, and build the parts that it names."""
    options = validate(Options, _resolve(config))
    options.method = parse_class_mappings(options.method)
    method = STAND_IN_FOR_MODEL if options.load_model else options.method
    user_code = {
        "dataset": hash_code(options.dataset, with_files=False),
        "features": hash_code(options.features),
        "graph": hash_code([options.graph, options.tune.graph]),
        "method": hash_code([method, options.tune.method, options.tune.cells]),
    }
    source = build_source(options.dataset)
    settings = Settings(
        options=options,
        source=source,
        features=build_features(options.features, source.kind),
        graph=build_graph(options.graph),
        method=build_method(add_seed(method, options.seed)),
        grid=Grid(**dict(options.tune)),
        user_code={group: code for group, code in user_code.items() if code is not None},
    )
    if settings.grid and isinstance(settings.method.estimator, BestOf):
        raise InputError(AUTO_IS_NOT_TUNED)
    settings.method.check_settings()
    # These three calls only check values. A graph's function decides which keys can be tuned.
    settings.grid.expand(replace(settings.method, graph_function=settings.graph.graph_function))
    settings.build_fit_options()
    settings.make_key()
    return settings
