"""The settings that some command-line overrides give, and the data that they name."""

from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import open_dict

from measureprop import InputError, MeasurePropagation
from measureprop.app.config import CONFIG_DIR
from measureprop.app.config.arguments import check_auto_keys, quote_override
from measureprop.app.config.composition import compose_from_cache
from measureprop.app.config.schema import Settings, read_settings
from measureprop.core.dataset import Dataset
from measureprop.graph import Graph
from measureprop.labelling.labeller import DEFAULT_MEMORY_SHARE
from measureprop.model_selection.task import Task
from measureprop.runtime.resources import memory_per_rank


@cache
def _open_loader() -> Any:
    """Return one Hydra loader for all calls, because `compose_from_cache` keeps its cache there."""
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return GlobalHydra.instance().config_loader()


def compose_settings(overrides: list[str], config_dir: Path | None = None) -> Settings:
    """Return the settings that these command-line overrides give."""
    overrides = [quote_override(override) for override in overrides]
    check_auto_keys(overrides)
    if config_dir is not None:
        overrides = [f"hydra.searchpath=['file://{config_dir}']", *overrides]
    try:
        config = compose_from_cache(_open_loader(), "config", overrides, RunMode.RUN, False)
        with open_dict(config):
            del config["hydra"]
        return read_settings(config)
    except HydraException as error:
        raise InputError(str(error).splitlines()[0]) from None


def load_dataset(settings: Settings) -> Dataset:
    return settings.build_labeller().prepare(settings.source)


def load_task(settings: Settings) -> Task:
    """Return the task on which the command would fit, with the data set and its graph settings."""
    dataset, runtime = load_dataset(settings), settings.build_labeller().runtime
    assert runtime is not None
    memory = runtime.memory_limit or int(DEFAULT_MEMORY_SHARE * memory_per_rank(runtime))
    runtime = replace(runtime, memory_limit=memory)
    max_labels = settings.build_fit_options().max_labels(dataset)
    seed, graph = settings.options.seed, asdict(settings.graph)
    return Task(dataset, runtime, seed, graph, max_labels=max_labels)


def load_graph(task: Task) -> Graph:
    """Return the graph that measure propagation gets in this task."""
    graph = task.graph(MeasurePropagation())
    assert graph is not None
    return graph
