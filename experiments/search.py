"""Choosing settings on the dev rows: by the paper's grid search, or by hill climbing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.findings import LABELS
from experiments.job import Job
from experiments.lab import Lab, Record
from measureprop.core.dataset import DEV, draw_labelled, given_labels
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.metrics.confusion import compute_confusion, find_test_rows

Cell = dict[str, float]
Ladders = dict[str, list[float]]  # the ascending values of each setting
Score = Callable[[Cell], float]
MIN_GAIN = 0.1  # A smaller gain in points of dev accuracy is noise.
MIN_MU_IN_FLOAT32 = 1e-32


def _climb(score: Score, ladders: Ladders, cell: Cell) -> Cell:
    moves = [(name, step) for name in ladders for step in (1, -1)]
    while True:
        to_beat = score(cell) + MIN_GAIN
        for name, step in moves:
            place = ladders[name].index(cell[name]) + step
            if not 0 <= place < len(ladders[name]):
                continue
            neighbour = cell | {name: ladders[name][place]}
            if score(neighbour) > to_beat:
                cell = neighbour
                # A move that improved the score is tried first next time.
                moves.remove((name, step))
                moves.insert(0, (name, step))
                break
        else:
            return cell


class Grid(NamedTuple):
    """A search that tries every cell."""

    cells: list[Cell]

    def best(self, score: Score) -> Cell:
        return max(self.cells, key=score)

    def starting_at(self, cell: Cell) -> Grid:
        return self


class Climb(NamedTuple):
    """Hill climbing over the listed values of each setting, with restarts from the `leaps`."""

    ladders: Ladders
    start: Cell
    leaps: Sequence[Cell] = ()

    def best(self, score: Score) -> Cell:
        """Find a cell that no step beats by `MIN_GAIN`, nor a leap and a climb from there."""
        scores: dict[tuple[float, ...], float] = {}

        def scored_once(cell: Cell) -> float:
            key = tuple(cell.values())
            if key not in scores:
                scores[key] = score(cell)
            return scores[key]

        best = _climb(scored_once, self.ladders, self.start)
        while True:
            landings = []
            for leap in self.leaps:
                # The other settings have their peak elsewhere beyond the valley.
                others = {name: ladder for name, ladder in self.ladders.items() if name not in leap}
                landings.append(_climb(scored_once, others, best | leap))
            landing = max(landings, key=scored_once, default=best)
            if scored_once(landing) <= scored_once(best) + MIN_GAIN:
                return best
            best = _climb(scored_once, self.ladders, landing)

    def starting_at(self, cell: Cell) -> Climb:
        return self._replace(start=cell)


Search = Grid | Climb
UNTUNED = Grid([{}])

PRINTED_MU = [1e-8, 1e-4, 0.01, 0.1]
PRINTED_NU = [1e-8, 1e-6, 1e-4, 0.01, 0.1]
# nu / mu sets how far a label reaches. With few labels its peak, near 1, is narrower than a decade.
PRINTED_GRID = Grid(
    [{"mu": mu, "nu": nu} for mu, nu in product(PRINTED_MU, PRINTED_NU) if 0.005 < nu / mu < 50]
)
PRINTED_MU_ALONE = Grid([{"mu": mu} for mu in PRINTED_MU])
RATIOS = [float(f"{digit}e{power}") for power in range(-7, 4) for digit in (1, 3)]
# With few labels, a small nu leaves one class everywhere, and so no slope to climb.
CLIMBS = {
    "mp": Climb(
        {"nu/mu": RATIOS, "mu": [1e-128, 1e-64, 1e-32, 1e-16, 1e-8, 1e-4, 0.1, 10, 1000, 1e5]},
        {"nu/mu": 1, "mu": 1e-4},
        # MP does well at a tiny mu and at a large one, and no climb would cross the valley between.
        leaps=[{"mu": 1e-32}, {"mu": 1000}],
    ),
    "sq_loss": Climb(
        {"nu/mu": RATIOS, "mu": [1e-8, 1e-4, 0.01, 0.1, 1, 10, 100, 1000, 1e4]},
        {"nu/mu": 1, "mu": 0.1},
    ),
    "mlp": Climb(
        {
            "l2": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10],
            "hidden_units": [64, 128, 256, 512, 1024],
        },
        {"l2": 1, "hidden_units": 512},
    ),
}
SEARCHED = ("nu/mu", "mu", "nu", "l2", "hidden_units")
CHOSEN = "Chosen on dev; a star marks the end of the values that a climb could reach"


def _changes(cell: Cell) -> dict[str, Any]:
    changes: dict[str, Any] = dict(cell)
    if cell.get("mu", 1) < MIN_MU_IN_FLOAT32:
        changes["dtype"] = "float64"
    if "nu/mu" in changes:
        changes["nu"] = changes.pop("nu/mu") * changes["mu"]
    return changes


def tested_accuracy(job: Job, fitted: Estimator, y: np.ndarray) -> float:
    """Return the accuracy on the test rows, in percent."""
    tested, rows = find_test_rows(job.dataset, y)
    posterior = fitted.posterior_
    if job.dataset.outside is not None:
        posterior = fitted.predict_posterior(tested.rows, runtime=job.runtime)
    return 100 * compute_confusion(posterior, tested, rows).accuracy


def trials(job: Job, search: Search) -> Iterator[Record]:
    """Yield a row for each cell that is tried. Only the winner's has a test `accuracy`."""
    dataset, options = job.dataset, job.settings.options
    drawn = draw_labelled(
        dataset, fraction=options.fraction, labels_per_class=None, seed=options.seed
    )
    y, dev = given_labels(dataset, drawn), np.flatnonzero(dataset.split == DEV)
    rows: list[Record] = []
    contenders: list[tuple[Record, Estimator]] = []

    def score(cell: Cell) -> float:
        method = job.settings.method.with_changes(_changes(cell))
        fitted = job.fit(y, method)
        accuracy = 100 * compute_confusion(fitted.posterior_, dataset, dev).accuracy
        row = {"seed": options.seed, "nodes": len(y), "labels": len(drawn), **cell}
        if solution := getattr(fitted, "solution_", None):
            row |= {"passes": solution.n_iter, "converged": int(solution.converged)}
        rows.append(row | {"dev_accuracy": accuracy})
        contenders.append((rows[-1], fitted))
        # A fit is large, and one that is clearly beaten can't win.
        floor = max(row["dev_accuracy"] for row in rows) - 2 * MIN_GAIN
        contenders[:] = [pair for pair in contenders if pair[0]["dev_accuracy"] >= floor]
        return accuracy

    best = search.best(score)
    for row, fitted in contenders:
        if best.items() <= row.items():
            row["accuracy"] = tested_accuracy(job, fitted, y)
    yield from rows


def _metrics(row: Record) -> list[tuple[str, float, int]]:
    """Return the winner's metrics under the names that an ordinary run logs."""
    if "accuracy" not in row:
        return []
    return [
        ("dev_accuracy", row["dev_accuracy"] / 100, 0),
        ("test_accuracy", row["accuracy"] / 100, 0),
    ]


class Tuner:
    """Searches on the first draw of labels, and gives the other draws the winning cell."""

    def __init__(self, lab: Lab, n_seeds: int, searches: Mapping[str, Search] = CLIMBS) -> None:
        self.lab = lab
        self.n_seeds = n_seeds
        self._searches = dict(searches)

    def rows(self, method: str, overrides: list[str], varied: str) -> list[Record]:
        """Run one point of a curve, whose runs in MLflow are named after what is `varied`."""
        search, rows = self._searches.get(method, UNTUNED), list[Record]()
        for seed in range(self.n_seeds):
            job = self.lab.job(*overrides, f"method={method}", f"seed={seed}")
            name = f"{varied} seed={seed}"
            tried = self.lab.measure(trials, search, on=job, curves=_metrics, varied=name)
            rows += ({"method": method, **row} for row in tried)
            if seed == 0:
                (winner,) = (row for row in tried if "accuracy" in row)
                cell = {name: winner[name] for name in SEARCHED if name in winner}
                # The next point of the curve has its peak nearby.
                self._searches[method], search = search.starting_at(cell), Grid([cell])
        return rows


def chosen_settings(frame: pd.DataFrame, by: Any) -> pd.DataFrame:
    """Tabulate the winners of the first draw."""

    def describe(row: pd.Series) -> str | None:
        settings = row.reindex(SEARCHED).dropna()
        ladders = CLIMBS[row.method].ladders if row.method in CLIMBS else {}
        has_climbed = set(ladders) == set(settings.index)
        parts = []
        for name, value in settings.items():
            is_at_end = has_climbed and value in (ladders[name][0], ladders[name][-1])
            parts.append(f"{name} {value:g}{'*' * is_at_end}")
        return ", ".join(parts) or None

    winners = frame[frame.accuracy.notna() & (frame.seed == 0)]
    winners = winners.assign(chosen=winners.apply(describe, axis=1))
    table = winners.pivot_table("chosen", by, "method", aggfunc="first", sort=False)
    return table.rename(columns=LABELS)
