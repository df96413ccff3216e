"""The data, graph and method that some command-line overrides name."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException

from measureprop import InputError
from measureprop.app.config import CONFIG_DIR
from measureprop.app.config.arguments import check_auto_keys, quote_override
from measureprop.app.config.schema import Settings, read_settings
from measureprop.core.dataset import Dataset
from measureprop.estimators.method import Method
from measureprop.graph import Graph
from measureprop.model_selection.learner import Fitted, Learner
from measureprop.model_selection.task import Task
from measureprop.runtime import Runtime


@dataclass(frozen=True)
class Job:
    """A run up to its first fit, so that an experiment can draw labels and score on its own."""

    settings: Settings
    task: Task

    @classmethod
    def of(cls, settings: Settings) -> Self:
        options = asdict(settings.fit_options())
        return cls(settings, settings.labeller().learner(settings.source, **options).task)

    @property
    def dataset(self) -> Dataset:
        return self.task.dataset

    @property
    def runtime(self) -> Runtime:
        return self.task.runtime

    def graph(self) -> Graph:
        return self.task.graph()

    def fit(self, y: np.ndarray, method: Method | None = None) -> Fitted:
        """Fit the job's method, or another, on the class codes `y`."""
        return Learner(self.task, method or self.settings.method, keeps_basis=False).fit(y)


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
