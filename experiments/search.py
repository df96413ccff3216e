"""Choosing settings on the dev rows, in a grid that widens while its best cell is on an edge."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from experiments.findings import LABELS
from experiments.job import Job
from experiments.lab import Lab, Record
from measureprop.core.dataset import DEV, draw_labelled, given_labels
from measureprop.metrics.confusion import accuracy_on, confusion_on_test
from measureprop.model_selection.learner import Fitted

Cell = dict[str, float]
Ladders = dict[str, list[float]]
# The overrides that a run's name shows.
VARIED = re.compile(r"[\w.]*(fraction|minutes|max_iter|covariance|bandwidth)=")
LEAST_GAIN = 0.1  # points of dev accuracy; less is noise
# The paper's mu runs from 1e-8 to 0.1. MP feels its logarithm.
MU = [1e-128, 1e-64, 1e-32, 1e-16, 1e-8, 1e-4, 0.1, 10, 1000, 1e5]
LEAST_MU_IN_FLOAT32 = 1e-32
SQ_LOSS_MU = [1e-8, 1e-4, 0.01, 0.1, 1, 10, 100, 1000, 1e4]
# nu / mu sets how far a label reaches. With few labels its peak is narrower than a decade.
RATIO = [float(f"{digit}e{power}") for power in range(-7, 4) for digit in (1, 3)]
LADDERS: dict[str, Ladders] = {
    "mp": {"nu/mu": RATIO, "mu": MU},
    "mp_no_entropy": {"mu": MU},
    "sq_loss": {"nu/mu": RATIO, "mu": SQ_LOSS_MU},
    "mlp": {
        "l2": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10],
        "hidden_units": [64, 128, 256, 512, 1024, 2048],
    },
    "self_trained": {},
}
# With few labels, a small nu leaves one class everywhere, and so no slope to climb.
STARTS: dict[str, Cell] = {
    "mp": {"nu/mu": 1, "mu": 1e-4},
    "mp_no_entropy": {"mu": 1e-32},
    "sq_loss": {"nu/mu": 1, "mu": 0.1},
    "mlp": {"l2": 1, "hidden_units": 512},
    "self_trained": {},
}
# MP does well at a tiny mu and at a large one, with a valley between that no climb would cross.
LEAPS: dict[str, list[Cell]] = {"mp": [{"mu": 1e-32}, {"mu": 1000}]}


def _uphill(score: Callable[[Cell], float], ladders: Ladders, cell: Cell) -> Cell:
    moves = [(name, step) for name in ladders for step in (1, -1)]
    while True:
        to_beat = score(cell) + LEAST_GAIN
        for name, step in moves:
            place = ladders[name].index(cell[name]) + step
            if not 0 <= place < len(ladders[name]):
                continue
            neighbour = cell | {name: ladders[name][place]}
            if score(neighbour) > to_beat:
                cell = neighbour
                # A move that paid is tried first next time.
                moves.remove((name, step))
                moves.insert(0, (name, step))
                break
        else:
            return cell


def climb(
    score: Callable[[Cell], float], ladders: Ladders, start: Cell, leaps: Sequence[Cell] = ()
) -> Cell:
    """A cell that no step on a ladder beats by `LEAST_GAIN`, nor a leap and a climb from there.

    Each cell is scored once.
    """
    scores: dict[tuple[float, ...], float] = {}

    def score_of(cell: Cell) -> float:
        key = tuple(cell.values())
        if key not in scores:
            scores[key] = score(cell)
        return scores[key]

    best = _uphill(score_of, ladders, {name: start[name] for name in ladders})
    while True:
        landings = []
        for leap in leaps:
            # The other settings have their peak elsewhere beyond the valley.
            others = {name: ladder for name, ladder in ladders.items() if name not in leap}
            landings.append(_uphill(score_of, others, best | leap))
        landing = max(landings, key=score_of, default=best)
        if score_of(landing) <= score_of(best) + LEAST_GAIN:
            return best
        best = _uphill(score_of, ladders, landing)


def _changes(cell: Cell) -> dict[str, Any]:
    changes: dict[str, Any] = dict(cell)
    if cell.get("mu", 1) < LEAST_MU_IN_FLOAT32:
        changes["dtype"] = "float64"
    if "nu/mu" in changes:
        changes["nu"] = changes.pop("nu/mu") * changes["mu"]
    return changes


def tested_accuracy(job: Job, fitted: Fitted, y: np.ndarray) -> float:
    """In percent."""
    dataset = job.dataset
    outside = None
    if dataset.outside_rows is not None:
        outside = fitted.posterior_of(dataset.outside_rows, job.runtime)
    tested = confusion_on_test(dataset, y, fitted.posterior, outside)
    assert tested is not None
    return 100 * tested.accuracy


def trials(job: Job, ladders: Ladders, start: Cell, leaps: Sequence[Cell] = ()) -> Iterator[Record]:
    """A row for each cell tried on the job's draw. Only the winner's has a test `accuracy`."""
    dataset, options = job.dataset, job.settings.options
    drawn = draw_labelled(
        dataset, fraction=options.fraction, labels_per_class=None, seed=options.seed
    )
    y, dev = given_labels(dataset, drawn), np.flatnonzero(dataset.split == DEV)
    rows: list[Record] = []
    contenders: list[tuple[Record, Fitted]] = []

    def score(cell: Cell) -> float:
        method = job.settings.method.with_changes(_changes(cell))
        fitted = job.fit(y, method)
        accuracy = 100 * accuracy_on(fitted.posterior, dataset, dev)
        row = {"seed": options.seed, "nodes": len(y), "labels": len(drawn), **cell}
        if fitted.solution:
            row |= {"passes": fitted.solution.n_iter, "converged": int(fitted.solution.converged)}
        rows.append(row | {"dev_accuracy": accuracy})
        contenders.append((rows[-1], fitted))
        # A fit is large, and one that is clearly beaten can't win.
        floor = max(row["dev_accuracy"] for row in rows) - 2 * LEAST_GAIN
        contenders[:] = [pair for pair in contenders if pair[0]["dev_accuracy"] >= floor]
        return accuracy

    best = climb(score, ladders, start, leaps)
    for row, fitted in contenders:
        if best.items() <= row.items():
            row["accuracy"] = tested_accuracy(job, fitted, y)
    yield from rows


def _metrics(row: Record) -> list[tuple[str, float, int]]:
    """The winner's, as an ordinary run logs them."""
    if "accuracy" not in row:
        return []
    return [
        ("dev_accuracy", row["dev_accuracy"] / 100, 0),
        ("test_accuracy", row["accuracy"] / 100, 0),
    ]


class Tuner:
    """Searches on the first draw, starting from where its last search for that method ended."""

    def __init__(self, lab: Lab, n_seeds: int) -> None:
        self.lab = lab
        self.n_seeds = n_seeds
        self._last: dict[str, Cell] = {}

    def rows(self, method: str, overrides: list[str]) -> Iterator[Record]:
        ladders, leaps = LADDERS[method], LEAPS.get(method, [])
        cell = self._last.get(method, STARTS[method])
        for seed in range(self.n_seeds):
            job = self.lab.job(*overrides, f"method={method}", f"seed={seed}")
            varied = " ".join([*(one for one in overrides if VARIED.match(one)), f"seed={seed}"])
            rows = self.lab.measure(
                trials, ladders, cell, leaps, on=job, curves=_metrics, varied=varied
            )
            (winner,) = (row for row in rows if "accuracy" in row)
            cell = self._last[method] = {name: winner[name] for name in ladders}
            ladders, leaps = {name: [value] for name, value in cell.items()}, []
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
