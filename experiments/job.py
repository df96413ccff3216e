"""The data, graph and method that some command-line overrides name."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from sklearn.base import clone

from measureprop import InputError
from measureprop.app.config import CONFIG_DIR
from measureprop.app.config.arguments import check_auto_keys, quote_override
from measureprop.app.config.schema import Settings, read_settings
from measureprop.core.dataset import Dataset
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.method import Method, as_estimator
from measureprop.graph import Graph
from measureprop.labelling.labeller import DEFAULT_MEMORY_SHARE
from measureprop.model_selection.task import Task
from measureprop.runtime import Runtime
from measureprop.runtime.resources import memory_per_rank


@dataclass(frozen=True)
class Job:
    """A run up to its first fit, so that an experiment can draw labels and score on its own."""

    settings: Settings
    task: Task

    @classmethod
    def of(cls, settings: Settings) -> Self:
        labeller, seed = settings.build_labeller(), settings.options.seed
        dataset, runtime = labeller.prepare(settings.source), labeller.runtime
        assert runtime is not None
        memory = runtime.memory_limit or int(DEFAULT_MEMORY_SHARE * memory_per_rank(runtime))
        runtime = replace(runtime, memory_limit=memory)
        max_labels = settings.build_fit_options().max_labels(dataset)
        task = Task(dataset, runtime, seed, asdict(settings.graph), max_labels=max_labels)
        return cls(settings, task)

    @property
    def dataset(self) -> Dataset:
        return self.task.dataset

    @property
    def runtime(self) -> Runtime:
        return self.task.runtime

    def _make_estimator(self, method: Method) -> PartlyLabelledClassifier:
        return as_estimator(clone(method).set_graph_params(**asdict(self.settings.graph)))

    def graph(self) -> Graph:
        graph = self.task.graph(self._make_estimator(self.settings.method))
        assert graph is not None
        return graph

    def fit(self, y: np.ndarray, method: Method | None = None) -> PartlyLabelledClassifier:
        """Fit the job's method, or another, on the job's graph and the class codes `y`."""
        return self.task.fit(self._make_estimator(method or self.settings.method), y)


def compose_settings(overrides: list[str], config_dir: Path | None = None) -> Settings:
    """Return the settings that these command-line overrides give."""
    overrides = [quote_override(override) for override in overrides]
    check_auto_keys(overrides)
    if config_dir is not None:
        overrides = [f"hydra.searchpath=['file://{config_dir}']", *overrides]
    try:
        with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            return read_settings(compose("config", overrides))
    except HydraException as error:
        raise InputError(str(error).splitlines()[0]) from None
