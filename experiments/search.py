"""Choosing settings on the dev rows, in a grid that widens while its best cell is on an edge."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from experiments.findings import LABELS
from experiments.lab import Lab, Record
from measureprop.app.evaluate import accuracy_on, confusion_on_test
from measureprop.app.method import Fitted
from measureprop.app.task import Task
from measureprop.datasets.draws import draw_labelled, given_labels
from measureprop.datasets.splits import DEV

Cell = dict[str, float]
Ladders = dict[str, list[float]]
LEAST_GAIN = 0.1  # points of dev accuracy; less is noise
MU = [1e-8, 1e-4, 0.01, 0.1, 1, 10]  # the paper's, and two beyond
RATIO = [10.0**power for power in range(-7, 4)]  # nu / mu sets how far a label reaches
LADDERS: dict[str, Ladders] = {
    "mp": {"nu/mu": RATIO, "mu": MU},
    "mp_no_entropy": {"mu": MU},
    "sq_loss": {"nu/mu": RATIO, "mu": MU},
    "mlp": {
        "l2": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10],
        "hidden_units": [64, 128, 256, 512, 1024, 2048],
    },
    "self_trained": {},
}
START = {"nu/mu": 0.01, "mu": 0.01, "l2": 1, "hidden_units": 512}


def climb(score: Callable[[Cell], float], ladders: Ladders, start: Cell) -> Cell:
    """A cell that no neighbour on any ladder beats by `LEAST_GAIN`. Each cell is scored once."""
    scores: dict[tuple[float, ...], float] = {}

    def score_of(cell: Cell) -> float:
        key = tuple(cell.values())
        if key not in scores:
            scores[key] = score(cell)
        return scores[key]

    def neighbours(cell: Cell) -> Iterator[Cell]:
        for name, ladder in ladders.items():
            for place in (ladder.index(cell[name]) - 1, ladder.index(cell[name]) + 1):
                if 0 <= place < len(ladder):
                    yield cell | {name: ladder[place]}

    best = {name: start[name] for name in ladders}
    while True:
        to_beat = score_of(best) + LEAST_GAIN
        better = next((cell for cell in neighbours(best) if score_of(cell) > to_beat), None)
        if better is None:
            return best
        best = better


def _changes(cell: Cell) -> dict[str, Any]:
    changes = dict(cell)
    if "nu/mu" in changes:
        changes["nu"] = changes.pop("nu/mu") * changes["mu"]
    return changes


def tested_accuracy(task: Task, fitted: Fitted, y: np.ndarray) -> float:
    """In percent."""
    dataset = task.dataset
    outside = None
    if dataset.outside_rows is not None:
        outside = fitted.posterior_of(dataset.outside_rows, task.runtime)
    tested = confusion_on_test(dataset, y, fitted.posterior, outside)
    assert tested is not None
    return 100 * tested.accuracy


def trials(task: Task, ladders: Ladders, start: Cell) -> Iterator[Record]:
    """A row for each cell tried on the task's draw. Only the winner's has a test `accuracy`."""
    dataset, options, graph = task.dataset, task.settings.options, task.graph()
    drawn = draw_labelled(
        dataset, fraction=options.fraction, labels_per_class=None, seed=options.seed
    )
    y, dev = given_labels(dataset, drawn), np.flatnonzero(dataset.split == DEV)
    tried: list[tuple[Record, Fitted]] = []

    def score(cell: Cell) -> float:
        method = task.settings.method.with_changes(_changes(cell))
        fitted = method.fit(dataset, y, graph, task.runtime)
        accuracy = 100 * accuracy_on(fitted.posterior, dataset, dev)
        row = {"seed": options.seed, "nodes": len(y), "labels": len(drawn), **cell}
        if fitted.solution:
            row |= {"passes": fitted.solution.n_iter, "converged": int(fitted.solution.converged)}
        tried.append((row | {"dev_accuracy": accuracy}, fitted))
        return accuracy

    best = climb(score, ladders, start)
    for row, fitted in tried:
        if best.items() <= row.items():
            row["accuracy"] = tested_accuracy(task, fitted, y)
        yield row


def _metrics(row: Record) -> list[tuple[str, float, int]]:
    """The winner's, as an ordinary run logs them."""
    if "accuracy" not in row:
        return []
    return [
        ("dev_accuracy", row["dev_accuracy"] / 100, 0),
        ("test_accuracy", row["accuracy"] / 100, 0),
    ]


class Tuner:
    """Searches on the first draw, starting from where its last search for that method ended.

    Only the first search moves mu: at a given nu / mu, it just says how firmly labels are held.
    """

    def __init__(self, lab: Lab, n_seeds: int) -> None:
        self.lab = lab
        self.n_seeds = n_seeds
        self._last: dict[str, Cell] = {}

    def rows(self, method: str, overrides: list[str]) -> Iterator[Record]:
        ladders = LADDERS[method]
        cell = self._last.get(method, START)
        if method in self._last and "mu" in ladders:
            ladders = ladders | {"mu": [cell["mu"]]}
        for seed in range(self.n_seeds):
            task = self.lab.task(*overrides, f"method={method}", f"seed={seed}")
            rows = self.lab.measure(trials, ladders, cell, on=task, curves=_metrics)
            (winner,) = (row for row in rows if "accuracy" in row)
            cell = self._last[method] = {name: winner[name] for name in ladders}
            ladders = {name: [value] for name, value in cell.items()}
            yield from ({"method": method, **row} for row in rows)


def chosen_settings(frame: pd.DataFrame, by: Any) -> pd.DataFrame:
    """The winners of the first draw. A star marks a value at the end of its ladder."""

    def described(row: pd.Series) -> str:
        return ", ".join(
            f"{name} {row[name]:g}{'*' * (row[name] in (ladder[0], ladder[-1]))}"
            for name, ladder in LADDERS[row.method].items()
            if name in row
        )

    winners = frame[frame.accuracy.notna() & (frame.seed == 0)]
    winners = winners.assign(chosen=winners.apply(described, axis=1))
    table = winners.pivot_table("chosen", by, "method", aggfunc="first", sort=False)
    return table.drop(columns="self_trained", errors="ignore").rename(columns=LABELS)
