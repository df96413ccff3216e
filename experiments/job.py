"""The data, graph and method that some command-line overrides name."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from measureprop.app.config.schema import Settings
from measureprop.core.dataset import Dataset
from measureprop.graph import Graph
from measureprop.model_selection.learner import Fitted, Learner
from measureprop.model_selection.method import Method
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
