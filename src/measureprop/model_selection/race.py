"""Cross-validation by racing: a candidate that is clearly behind skips the remaining folds."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from measureprop.model_selection.comparison import Trial
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import track_progress
from measureprop.utils.checks import InputError

# This is the confidence level of the one-sided paired t-test that drops a candidate. It is high
# because the test is repeated for every fold and rival, and because losses have long tails.
CONFIDENCE = 0.99
MIN_LABELS_TO_DROP = 20  # With fewer held-out labels, losses are too far from normal for that test.


def bound_final_gaps(differences: np.ndarray, groups: np.ndarray, seen_share: float) -> np.ndarray:
    """Return a lower confidence bound on a candidate's final gap in mean loss to each rival.

    `differences` holds the candidate's losses minus the rivals'. It has a row for each rival, and a
    column for each label of the folds so far, which are `seen_share` of all held-out labels. The
    labels of one group count as one observation.
    """
    means = differences.mean(axis=1)
    _, codes = np.unique(groups, return_inverse=True)
    if (n_groups := codes.max() + 1) < MIN_LABELS_TO_DROP:
        return np.full(len(means), -np.inf)
    sums = np.array([np.bincount(codes, row) for row in differences - means[:, None]])
    errors = np.sqrt(n_groups * (1 - seen_share)) * sums.std(axis=1, ddof=1) / len(groups)
    return means - stdtrit(n_groups - 1, CONFIDENCE) * errors


@dataclass
class _Entrant:
    """A candidate in a race. `losses[k]` has a loss for each label of its first k + 1 folds."""

    trial: Trial
    task: Task
    losses: list[np.ndarray]


@dataclass(frozen=True)
class Race:
    """A comparison on `folds`, which drops each candidate once it is unlikely to be chosen.

    `is_hopeless` decides that. It gets a lower bound on the candidate's final gap in mean loss to
    each of its rivals.
    """

    task: Task
    y: np.ndarray
    folds: list[np.ndarray]
    compute_losses: Callable[[HeldOut], np.ndarray]  # gives one loss for each held-out label
    is_hopeless: Callable[[np.ndarray], bool]
    for_new_rows: bool

    def _fit_next_fold(self, entrant: _Entrant) -> None:
        trial, fold, start = entrant.trial, self.folds[len(entrant.losses)], time.perf_counter()
        try:
            held = entrant.task.out_of_fold(
                trial.estimator, self.y, [fold], for_new_rows=self.for_new_rows
            )
        except InputError as error:  # An estimator may refuse this many rows, for example.
            entrant.trial, entrant.losses = replace(trial, skipped=str(error)), []
            return
        seconds = trial.seconds + time.perf_counter() - start
        held = HeldOut.concatenate([trial.answers, held]) if entrant.losses else held
        losses = self.compute_losses(held)
        if (comm := self.task.runtime.comm) is not None:
            losses = comm.bcast(losses)  # Ranks on different processors may round differently.
        entrant.losses.append(losses)
        entrant.trial = replace(trial, held_out=held, loss=float(losses.mean()), seconds=seconds)

    def _find_drop_reason(self, own: _Entrant, earlier: list[_Entrant]) -> str:
        """Test an entrant against the earlier ones on the same folds. Returns "" if it may stay."""
        dataset, rows, n_done = self.task.dataset, own.trial.answers.rows, len(own.losses)
        rivals = np.array([one.losses[n_done - 1] for one in earlier if len(one.losses) >= n_done])
        if not len(rivals):
            return ""
        groups = rows if dataset.groups is None else dataset.groups[rows]
        seen_share = len(rows) / sum(map(len, self.folds))
        gaps = bound_final_gaps(own.losses[-1] - rivals, groups, seen_share)
        if not self.is_hopeless(gaps):
            return ""
        return (
            f"It was dropped after {n_done} of {len(self.folds)} folds, at a log loss of "
            f"{own.trial.loss:.3f} against {rivals.mean(axis=1).min():.3f}."
        )

    def run(self, trials: list[Trial]) -> list[Trial]:
        """Return the trials, each with its answers on all folds or with the reason for having none.

        All are fitted on the first fold. Then they finish one at a time, the best first.
        """
        # A task caches only its last graph. Unless memory is limited, each graph gets its own task.
        graphs = set() if self.task.runtime.memory_bytes else {t.settings["graph"] for t in trials}
        tasks = {graph: replace(self.task, _cache={}) for graph in graphs if graph}
        entrants = [_Entrant(t, tasks.get(t.settings["graph"], self.task), []) for t in trials]
        field = [entrant for entrant in entrants if not entrant.trial.skipped]
        for entrant in track_progress(field, "candidates", len(field)):
            self._fit_next_fold(entrant)
        field = sorted((one for one in field if one.losses), key=lambda one: one.trial.loss)
        for place, entrant in enumerate(track_progress(field, "finalists", len(field))):
            while not entrant.trial.skipped and len(entrant.losses) < len(self.folds):
                if reason := self._find_drop_reason(entrant, field[:place]):
                    entrant.trial = replace(entrant.trial, skipped=reason, held_out=None)
                else:
                    self._fit_next_fold(entrant)
        return [entrant.trial for entrant in entrants]
