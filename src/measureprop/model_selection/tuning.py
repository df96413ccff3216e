"""Choosing the estimator to fit: the best cell of a grid of settings, or the best candidate."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import clone

from measureprop.core.dataset import DEV
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.method import Method, as_estimator
from measureprop.graph.functions import parse_graph
from measureprop.model_selection.best_of import BestOf
from measureprop.model_selection.calibration import (
    MIN_TO_CALIBRATE,
    Calibrations,
    make_calibration_folds,
)
from measureprop.model_selection.climbing import Cell, climb
from measureprop.model_selection.comparison import Choice, Trial, compare
from measureprop.model_selection.folds import make_folds
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.utils.checks import InputError

logger = logging.getLogger(__name__)


def _list_cells(values: dict[str, list[Any]]) -> list[Cell]:
    """List every combination of the values. Without any, scikit-learn's searches aren't loaded."""
    return list(sklearn.model_selection.ParameterGrid(values)) if values else [{}]


def _make_trial(method: Method, graph: Cell, cell: Cell) -> Trial:
    """Make the trial with these graph and method settings, or raise if they are invalid."""
    changes = dict(cell)
    if "nu_per_mu" in changes:  # This ratio sets how far a label reaches, whatever mu is.
        if "mu" not in changes or "nu" in changes:
            raise InputError("Tuning nu_per_mu needs values for mu, and none for nu.")
        changes["nu"] = float(f"{changes.pop('nu_per_mu') * changes['mu']:.12g}")  # 3 * 0.1 is 0.3.
    function = as_estimator(method).get_graph_params().get("graph_function") if graph else None
    params = parse_graph(graph, function)
    if function and (unused := params.keys() & {"bandwidth", "one_sided", "search"}):
        raise InputError(f"Tuning graph.{min(unused)} has no effect on this kind of graph.")
    changed = method.with_changes(changes).set_graph_params(**params)
    changed.check_settings()
    settings = {f"graph.{name}": value for name, value in graph.items()}
    settings |= {f"method.{name}": value for name, value in changes.items()}
    return Trial(settings, as_estimator(changed))


@dataclass(frozen=True)
class Grid:
    """The values to try for the method's parameters and for the graph's, and how to search them."""

    method: dict[str, list[Any]] = field(default_factory=dict)
    graph: dict[str, list[Any]] = field(default_factory=dict)
    folds: int = 3  # used where there are no dev rows
    cells: list[Cell] = field(default_factory=list)  # If given, only these settings are tried.
    start: Cell = field(default_factory=dict)  # If it is given, a hill climb searches `method`.
    restarts: list[Cell] = field(default_factory=list)  # The climb also sets out from these.
    # `expand` fills in these two. The trials of one group share a graph and warm starts.
    groups: list[list[Trial]] = field(default_factory=list, repr=False)
    make_trial: Callable[[Cell, Cell], Trial] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.cells and (
            self.method or any(c.keys() != self.cells[0].keys() for c in self.cells)
        ):
            raise InputError(
                "tune.cells must all name the same keys, and can't go with tune.method."
            )
        if (self.start or self.restarts) and (
            self.graph or self.start.keys() != self.method.keys()
        ):
            raise InputError(
                "A climb needs a value in tune.start for each key of tune.method, "
                "and can't go with tune.graph."
            )
        for cell in (self.start, *self.restarts):
            for name, value in cell.items():
                if value not in self.method.get(name, ()):
                    raise InputError(f"A climb starts at {name}={value}, which tune.method lacks.")

    @classmethod
    def parse(cls, choices: Mapping[str, Any] | Self | None) -> Self:
        """Read a mapping in which names that start with "graph." are the graph's."""
        if isinstance(choices, cls):
            return choices
        grid = cls()
        for name, values in dict(choices or {}).items():  # type: ignore[arg-type]
            if np.ndim(np.array(values, object)) == 0 or not len(values):
                raise InputError(f"tune[{name!r}] must be a list of values; got {values!r}.")
            part = grid.graph if name.startswith("graph.") else grid.method
            part[name.removeprefix("graph.").removeprefix("method.")] = list(values)
        return grid

    def __bool__(self) -> bool:
        return bool(self.method or self.graph or self.cells)

    def expand(self, method: Method) -> Self:
        """Add an estimator for each cell, or raise if one is invalid. An empty grid has one."""
        if self.graph and not as_estimator(method).takes_graph:
            name = next(iter(self.graph))
            raise InputError(f"Tuning graph.{name} has no effect: {method.name} has no graph.")
        make, graphs = partial(_make_trial, method), _list_cells(self.graph)
        if self.start:  # A climb makes its trials as it goes, so these only check every value.
            steps = [{name: value} for name, values in self.method.items() for value in values]
            groups = [[make({}, self.start | step)] for step in steps]
        elif self.cells:
            groups = [[make(graph, cell)] for graph in graphs for cell in self.cells]
        else:
            cells = _list_cells(self.method)
            groups = [[make(graph, cell) for cell in cells] for graph in graphs]
        return replace(self, groups=groups, make_trial=make)

    def search(
        self, score: Callable[[list[list[Trial]]], list[Trial]]
    ) -> tuple[Trial, list[Trial]]:
        """Return the winner of an expanded grid, and all the trials that were scored."""
        if not self.start:
            trials = score(self.groups)
            return max(trials, key=lambda trial: trial.accuracy), trials
        scored: dict[str, Trial] = {}

        def score_once(cell: Cell) -> Trial:
            assert self.make_trial is not None
            if repr(cell) not in scored:
                (scored[repr(cell)],) = score([[self.make_trial({}, cell)]])
            return scored[repr(cell)]

        best = climb(lambda cell: score_once(cell).accuracy, self.method, self.start, self.restarts)
        for name, values in self.method.items():
            if len(values) > 2 and best[name] in (values[0], values[-1]):
                logger.warning("The climb ended at %s=%s, where its values end.", name, best[name])
        return score_once(best), list(scored.values())

    def make_largest(self, estimator: Estimator) -> Estimator:
        """Return a copy of the estimator with the settings that take most memory in tuning."""
        largest = clone(estimator)
        if "n_neighbors" in self.graph:
            largest.set_graph_params(n_neighbors=max(self.graph["n_neighbors"]))
        if self and "warm_start" in largest.get_params(deep=False):
            largest.set_params(warm_start=True)
        return largest


def choose(
    task: Task,
    estimator: Estimator,
    grid: Grid,
    y: np.ndarray,
    *,
    cross_validate: bool = False,
    calibrates: bool = False,
    for_new_rows: bool = False,
) -> Choice:
    """Choose among the candidates of a `BestOf`, or among the cells of an expanded grid.

    They are scored on the dev rows or, without any, on folds of `y`. `cross_validate` scores even a
    single estimator on folds. `calibrates` asks for the winner's calibration, if the held-out
    answers can give it, and `for_new_rows` adds the calibration of rows outside the fit.
    """
    dataset = task.dataset
    if isinstance(estimator, BestOf):
        # A blend needs its calibration for new rows to classify test rows outside the graph.
        for_new_rows = for_new_rows or dataset.outside is not None
        return estimator.choose(task, y, calibrates=calibrates, for_new_rows=for_new_rows)
    dev = np.flatnonzero(dataset.split == DEV)
    if not grid and (len(dev) or not cross_validate):
        return Choice(estimator)
    folds = [dev] if len(dev) else make_folds(dataset, y, task.seed, grid.folds)
    if not folds:
        raise InputError(
            "There is no dev set, and too few labels in each class to cross-validate. "
            "Add labels, or don't tune."
        )
    # The answers are kept only if `calibrate` would make the very same fits. Warm starts end at
    # other solutions than the final fit does, and fewer folds hide more labels from each fit.
    keep = calibrates and estimator.gives_probabilities and not estimator.supports_warm_start
    if keep:
        wanted = make_calibration_folds(dataset, y, task.seed)
        is_same = len(wanted) == len(folds) and all(map(np.array_equal, wanted, folds))
        keep = is_same and sum(map(len, folds)) >= MIN_TO_CALIBRATE
    with stage("tune"):
        best, trials = grid.search(
            partial(compare, task, y=y, folds=folds, keep_answers=keep, for_new_rows=for_new_rows)
        )
    table = [t.settings | {"accuracy": t.accuracy, "iterations": t.iterations} for t in trials]
    calibrations = Calibrations.fit(best.answers) if keep else None
    return Choice(best.estimator, best.settings, table, len(y), best.accuracy, calibrations)
