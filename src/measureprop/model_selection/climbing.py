"""Hill climbing over ordered lists of values, for grids that are too large to try whole."""

from collections.abc import Callable, Sequence
from typing import Any

Cell = dict[str, Any]  # a value for each setting
Score = Callable[[Cell], float]
MIN_GAIN = 0.001  # A smaller gain in accuracy is taken for noise.


def _climb_to_peak(score: Score, values: dict[str, list[Any]], cell: Cell) -> Cell:
    """Move one setting at a time to an adjacent value, for as long as that raises the score."""
    moves = [(name, step) for name in values for step in (1, -1)]
    while True:
        to_beat = score(cell) + MIN_GAIN
        for name, step in moves:
            place = values[name].index(cell[name]) + step
            if not 0 <= place < len(values[name]):
                continue
            neighbour = cell | {name: values[name][place]}
            if score(neighbour) > to_beat:
                cell = neighbour
                # A move that raised the score is tried first next time.
                moves.remove((name, step))
                moves.insert(0, (name, step))
                break
        else:
            return cell


def climb(
    score: Score, values: dict[str, list[Any]], start: Cell, restarts: Sequence[Cell] = ()
) -> Cell:
    """Find a cell that neither a step nor a restart beats by `MIN_GAIN`.

    A restart changes some settings of the best cell so far, and climbs along the others, whose peak
    may then lie elsewhere. `score` is called repeatedly for one cell, so it should cache.
    """
    best = _climb_to_peak(score, values, start)
    while True:
        peaks = []
        for restart in restarts:
            others = {name: own for name, own in values.items() if name not in restart}
            peaks.append(_climb_to_peak(score, others, best | restart))
        peak = max(peaks, key=score, default=best)
        if score(peak) <= score(best) + MIN_GAIN:
            return best
        best = _climb_to_peak(score, values, peak)
