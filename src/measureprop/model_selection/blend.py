"""Blending the methods that do best on labels that they did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import log_softmax, logit, softmax

from measureprop.core.posterior import Posterior, TablePosterior
from measureprop.core.proportions import (
    SAMPLE_ROWS,
    check_proportions,
    fit_offsets,
    warn_if_proportions_missed,
)
from measureprop.core.rows import ALL_ROWS, Index, Rows, Subset, sample_evenly, to_row_numbers
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.predictors import Predictor
from measureprop.model_selection.best_of import (
    ENOUGH_TO_COMPARE,
    BestOf,
    rank_trials,
    tabulate_trials,
)
from measureprop.model_selection.calibration import (
    MIN_TO_CALIBRATE,
    CalibratedPredictor,
    Calibrations,
    compute_label_prior,
)
from measureprop.model_selection.class_settings import list_class_weights, restrict_to_labels
from measureprop.model_selection.comparison import (
    Choice,
    Trial,
    count_sample_labels,
    cross_fit_choice,
)
from measureprop.model_selection.folds import find_dev_rows, take_enough_folds
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.task import FOLD_MEAN_TOL, Task, ignore_answer_warnings
from measureprop.propagation.driver import Callback
from measureprop.runtime import Runtime
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.progress import stage
from measureprop.runtime.threads import row_blocks
from measureprop.utils.checks import UnreachedWarning, warn

MAX_MEMBERS = 3
SHARPNESS = 2  # On n held-out labels, the weights are softmax(-SHARPNESS * sqrt(n) * log loss).
MIN_WEIGHT = 0.15  # A candidate with less weight is not worth its fit.
# Before a row's class is chosen, its probabilities are divided by this power of the class prior.
PRIOR_EXPONENTS = {"sqrt_balanced": 0.5, "balanced": 1.0}
# This many rows are predicted as if they were new, to fit the offsets for class proportions.
MAX_NEW_ROWS = 5000
MAX_BLOCK_VALUES = 1 << 18  # the rows x classes that are blended at once


class BlendPosterior(Posterior):
    """The weighted geometric mean of calibrated posteriors, whose scores are log probabilities.

    A member gets no weight on the rows that it did not reach, unless no member reached them. Each
    row's class is the one with the largest sum of its log probability and its entry in `offsets`.
    """

    def __init__(
        self, members: Sequence[Posterior], weights: np.ndarray, offsets: np.ndarray
    ) -> None:
        super().__init__(members[0].classes, len(members[0]))
        self._members = members
        self._weights = weights
        self._offsets = offsets
        # Each row's class and its probability are kept, as the members may be slow to answer.
        self._best = np.full(len(self), -1, np.int32)
        self._confidence = np.empty(len(self))

    def _blend_scores(self, rows: np.ndarray) -> np.ndarray:
        reached = np.array([member.reached[rows] for member in self._members])
        weights = self._weights[:, None] * (reached | ~reached.any(axis=0))
        weights /= weights.sum(axis=0)
        logs = np.array([member.scores(rows) for member in self._members])
        return log_softmax((weights[:, :, None] * logs).sum(axis=0), axis=1)

    def _split_into_blocks(self, rows: np.ndarray) -> list[slice]:
        return row_blocks(len(rows), MAX_BLOCK_VALUES // len(self.classes) + 1)

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        numbers = to_row_numbers(rows, len(self))
        scores = np.empty((len(numbers), len(self.classes)))
        for block in self._split_into_blocks(numbers):
            scores[block] = self._blend_scores(numbers[block])
        return scores

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return np.exp(self.scores(rows))

    def _decide(self, rows: Index) -> np.ndarray:
        """Choose the class of each of these rows that has none yet, and return the row numbers."""
        numbers = to_row_numbers(rows, len(self))
        undecided = numbers[self._best[numbers] < 0]
        for positions in self._blocks_to_read(undecided):
            window = undecided[positions]
            for block in (window[span] for span in self._split_into_blocks(window)):
                scores = self._blend_scores(block)
                best = (scores + self._offsets).argmax(axis=1)
                self._confidence[block] = np.exp(scores[np.arange(len(block)), best])
                self._best[block] = best
        return numbers

    def best(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._best[self._decide(rows)]

    def confidence(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._confidence[self._decide(rows)]

    @cached_property
    def reached(self) -> np.ndarray:
        return np.any([member.reached for member in self._members], axis=0)

    def _blocks_to_read(self, rows: np.ndarray) -> Iterator[Index]:
        return self._members[0]._blocks_to_read(rows)


@dataclass
class BlendPredictor:
    """Calibrated predictors, with the weights and offsets of a `BlendPosterior`."""

    members: Sequence[Predictor]
    weights: np.ndarray
    offsets: np.ndarray

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        answers = [member.posterior(X, classes, runtime) for member in self.members]
        return BlendPosterior(answers, self.weights, self.offsets)


def _compute_log_prior(task: Task, y: np.ndarray) -> np.ndarray:
    """Return the log of each class's smoothed share of the labels in `y` and the dev rows."""
    known, dev = y.copy(), find_dev_rows(task.dataset, y)
    known[dev] = task.dataset.labels[dev]
    return compute_label_prior(known)


@dataclass(eq=False, repr=False)
class Ensemble(Estimator):
    """The candidates that a `Blend` chose, with their weights and calibrations.

    It has no `fit`: `Task.fit` calls `fit_members`. It reports the graph and the memory footprint
    of its first member as its own.
    """

    members: list[Estimator]  # the largest weight first
    weights: np.ndarray
    calibrations: list[Calibrations]
    class_weight: Any
    class_proportions: Any

    @property
    def main_estimator(self) -> Estimator:
        return self.members[0]

    @property
    def takes_graph(self) -> bool:
        return self.main_estimator.takes_graph

    @property
    def uses_unlabelled_rows(self) -> bool:
        return self.main_estimator.uses_unlabelled_rows

    def get_graph_params(self) -> dict[str, Any]:
        return self.main_estimator.get_graph_params()

    def footprint(self, sizes: Sizes) -> Footprint:
        return self.main_estimator.footprint(sizes)

    def _resolve_proportions(self, task: Task, y: np.ndarray) -> np.ndarray | None:
        """Return the share of the rows that `class_proportions` gives each class in `y`."""
        classes = task.dataset.classes
        shares = restrict_to_labels("class_proportions", self.class_proportions, classes, y)
        present, counts = np.unique(y[y >= 0], return_counts=True)
        return check_proportions(shares, classes[present], counts)

    def _compute_offsets(self, answers: list[Posterior], task: Task, y: np.ndarray) -> np.ndarray:
        """Return what to add to the blended log probabilities before a row's class is chosen."""
        if (wanted := self._resolve_proportions(task, y)) is not None:
            blend = BlendPosterior(answers, self.weights, np.zeros(len(wanted)))
            rows = sample_evenly(len(blend), SAMPLE_ROWS)
            return fit_offsets(blend.scores(rows[blend.reached[rows]]), wanted)
        if isinstance(self.class_weight, str):
            return -PRIOR_EXPONENTS[self.class_weight] * _compute_log_prior(task, y)
        weights = list_class_weights(self.class_weight, task.dataset.classes, y)
        return np.log(np.maximum(weights, np.finfo(float).tiny))

    def blend_held_out(self, parts: list[HeldOut], task: Task, y: np.ndarray) -> HeldOut:
        """Blend the members' calibrated answers for the same held-out labels."""
        classes, reached = parts[0].classes, np.ones(len(parts[0].rows), bool)
        answers: list[Posterior] = [
            TablePosterior(classes, part.log_odds, np.exp, reached) for part in parts
        ]
        blend = BlendPosterior(answers, self.weights, self._compute_offsets(answers, task, y))
        return replace(parts[0], best=blend.best(), log_odds=blend.log_odds())

    def fit_members(self, task: Task, y: np.ndarray, callback: Callback | None) -> "Ensemble":
        """Return a copy whose members are fitted, and which answers with their blend."""
        fitted, log_prior = replace(self, members=[]), _compute_log_prior(task, y)
        answers: list[Posterior] = []
        predictors = []
        # Only the first member's solve is reported, so the others use the folds' looser tolerance.
        rough = replace(task, min_mean_tol=FOLD_MEAN_TOL)
        for member, calibrations in zip(self.members, self.calibrations, strict=True):
            with ignore_answer_warnings():  # The blend gives these warnings once, below.
                member = rough.fit(member, y) if answers else task.fit(member, y, callback=callback)
            fitted.members.append(member)
            of_nodes, of_new_rows = calibrations.of_nodes, calibrations.of_new_rows
            assert of_nodes is not None
            answers.append(replace(of_nodes, log_prior=log_prior).apply(member.posterior_))
            calibration = replace(of_new_rows or of_nodes, log_prior=log_prior)
            predictors.append(CalibratedPredictor(member.predictor_, calibration))
        offsets = self._compute_offsets(answers, task, y)
        posterior = BlendPosterior(answers, self.weights, offsets)
        if n_unreached := np.count_nonzero(~posterior.reached):
            warn(f"{n_unreached} of {len(y)} points were reached by no label.", UnreachedWarning)
        if (wanted := self._resolve_proportions(task, y)) is not None:
            warn_if_proportions_missed(posterior.best(posterior.reached), wanted)
            # New rows get flatter probabilities than the graph's nodes, so they need other offsets.
            if not task.has_given_edges:
                rows = Subset(task.dataset.rows, sample_evenly(len(y), MAX_NEW_ROWS))
                as_new = [p.posterior(rows, posterior.classes, task.runtime) for p in predictors]
                offsets = self._compute_offsets(as_new, task, y)
        fitted.classes_, fitted.n_jobs = posterior.classes, task.runtime.threads
        fitted.posterior_ = posterior
        fitted.predictor_ = BlendPredictor(predictors, self.weights, offsets)
        return fitted


def _count_independent_labels(task: Task, folds: list[np.ndarray]) -> int:
    """Count the independent held-out labels. All labels of one group count as one."""
    rows, groups = np.concatenate(folds), task.dataset.groups
    return len(rows if groups is None else np.unique(groups[rows]))


def _select_members(
    ranking: list[Trial], task: Task, n_labels: int
) -> tuple[list[Trial], np.ndarray]:
    """Return the best candidates whose fits the memory can hold together, and their weights.

    `n_labels` is the number of independent held-out labels that the losses were measured on.
    """
    best = ranking[:MAX_MEMBERS]
    weights = softmax([-SHARPNESS * np.sqrt(n_labels) * trial.loss for trial in best])
    plans = [task.plan(trial.estimator) for trial in best]
    # A plan that works from disk has already used up the memory limit.
    needed = np.cumsum([np.inf if p.solves_on_disk or p.shard_rows else p.memory for p in plans])
    has_room = needed <= (task.runtime.memory_bytes or np.inf)
    count = max(1, int(np.sum(has_room & (weights >= MIN_WEIGHT))))
    return best[:count], weights[:count] / weights[:count].sum()


def _answer_on_all_rows(
    trials: list[Trial],
    task: Task,
    y: np.ndarray,
    folds: list[np.ndarray],
    for_new_rows: bool,
) -> list[Trial]:
    """Replace the trials' answers for a sample of the rows by answers for the whole task.

    Labels lie further apart on the whole graph, which changes the scale of the answers. A
    supervised classifier's answers stay the same, if the sample holds every label.
    """
    n_labels = np.count_nonzero(y >= 0) + len(find_dev_rows(task.dataset, y))
    has_all_labels = n_labels <= count_sample_labels(task.dataset)

    def answer(trial: Trial) -> HeldOut:
        if has_all_labels and not trial.estimator.uses_unlabelled_rows:
            return replace(trial.answers, rows=np.sort(np.concatenate(folds)))
        return task.out_of_fold(trial.estimator, y, folds, for_new_rows=for_new_rows)

    with stage("calibrate"):
        return [replace(trial, held_out=answer(trial)) for trial in trials]


@dataclass(eq=False, repr=False)
class Blend(BestOf):
    """A blend of the three classifiers that do best in cross-validation. This is `method=auto`.

    The candidates are compared as in `BestOf`, and calibrated on the same held-out answers. The
    log probabilities of the best three are averaged, with weights that fall with their log loss.
    One whose weight would be under 15% is left out, and one that is clearly behind after the first
    folds is not fitted on the others. With fewer than three labels for each class, or fewer than
    ten labels to hold out, it takes a single candidate, as `BestOf` does.

    Parameters
    ----------
    candidates : list or dict of classifiers, Pipelines or Methods, optional
        The methods to compare, as in `BestOf`. The best three are blended.
    class_weight : "sqrt_balanced", "balanced", mapping from class to weight, or None
        A row gets the class with the largest product of probability and weight. "balanced" divides
        by the class's share of the labels, which favours balanced accuracy, and None favours plain
        accuracy. "sqrt_balanced" divides by the square root of that share, as a compromise.
    class_proportions : mapping from class to share, or "labels", optional
        As in `MeasurePropagation`. They decide the classes in place of `class_weight`.
    few_labels : str, optional
        The candidate to take without a comparison, if there are fewer than three labels for each
        class. By default "mp_smoothed" for text and for features beside edges, or else "poisson".
    quick : list of str
        The only candidates to try with over 50 classes, or on a large given graph.
    unlabeled, n_jobs, random_state, and the graph's parameters
        As in `BestOf`.

    Attributes
    ----------
    best_name_ : str
    estimator_ : estimator
        The candidate with the largest weight, fitted on all labels.
    results_ : DataFrame
        As in `BestOf`. Its column `weight` gives each candidate's share of the blend. A
        candidate that was dropped has no scores, and `skipped` says after how many folds.
    classes_, transduction_, label_distributions_, posterior_, labelled_
        As in `MeasurePropagation`. The probabilities are calibrated, so under class weights a
        row's class need not be its most probable one.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import LogisticRegression
    >>> from measureprop import MeasurePropagation
    >>> X, truth = load_iris(return_X_y=True)
    >>> y = truth.copy()
    >>> y[1::2] = -1
    >>> model = Blend([LogisticRegression(max_iter=500), MeasurePropagation()]).fit(X, y)
    >>> bool((model.transduction_ == truth).mean() > 0.9)
    True
    """

    class_weight: Any = field(default="sqrt_balanced", kw_only=True)

    _calibrates = True
    _class_weight_rules = tuple(PRIOR_EXPONENTS)

    def _get_candidate_class_weight(self) -> Any:
        """A mapping is not passed on to the candidates, because the blend applies it itself."""
        return "balanced" if isinstance(self.class_weight, str) else None

    def _is_hopeless(self, task: Task, folds: list[np.ndarray], gaps: np.ndarray) -> bool:
        """Drop a candidate that trails MAX_MEMBERS rivals, or that can't reach MIN_WEIGHT."""
        sharpness = SHARPNESS * np.sqrt(_count_independent_labels(task, folds))
        return bool(np.sum(gaps > 0) >= MAX_MEMBERS or -sharpness * gaps.max() < logit(MIN_WEIGHT))

    def _compute_losses(self, task: Task, y: np.ndarray, held: HeldOut) -> np.ndarray:
        return held.losses(with_prior=True)

    def choose(
        self, task: Task, y: np.ndarray, *, calibrates: bool = False, for_new_rows: bool = False
    ) -> Choice:
        """Compare the candidates, and return the estimator that blends the best of them.

        A blend is always calibrated on the comparison's answers. If those are from a sample of the
        rows, `calibrates` allows further fits on all rows to replace them.
        """
        all_folds = self._make_folds(task, y)
        # Speech gets a single method, because the decoder calibrates that method's own scores.
        if sum(map(len, all_folds)) < MIN_TO_CALIBRATE or task.dataset.follows is not None:
            weight = self._get_candidate_class_weight() or self.class_weight
            single = BestOf(**self.get_params(deep=False) | {"class_weight": weight})
            return single.choose(task, y, calibrates=calibrates, for_new_rows=for_new_rows)

        trials, sample, folds = self._compare(task, y, all_folds, for_new_rows)
        ranking, is_whole = rank_trials(trials), sample.dataset is task.dataset
        n_independent = _count_independent_labels(sample, folds)
        chosen, weights = _select_members(ranking, task, n_independent)
        members = [trial.estimator for trial in chosen]
        if calibrates and not is_whole:
            folds, is_whole = take_enough_folds(all_folds, ENOUGH_TO_COMPARE), True
            ranking = chosen = _answer_on_all_rows(chosen, task, y, folds, for_new_rows)
        calibrations = [Calibrations.fit(trial.answers) for trial in chosen]
        ensemble = Ensemble(
            members, weights, calibrations, self.class_weight, self.class_proportions
        )
        calibrated = [one.calibrate_held_out() for one in calibrations]
        held = ensemble.blend_held_out(calibrated, task, y)

        def blend_best(ranking: list[Trial]) -> HeldOut:
            best, own_weights = _select_members(ranking, task, n_independent)
            parts = [trial.answers for trial in best]
            return replace(ensemble, weights=own_weights).blend_held_out(parts, task, y)

        names = [trial.settings["method"] for trial in chosen]
        compute_losses = partial(self._compute_losses, task, y)
        cross_fit = partial(cross_fit_choice, ranking, folds, compute_losses, blend_best)
        return Choice(
            ensemble,
            {"method": names[0]},
            tabulate_trials(trials, task.dataset, dict(zip(names, weights.tolist(), strict=True))),
            len(sample.dataset.labels),
            held.count_confusions(task.dataset).accuracy,
            # The answers for a sample have the sample's row numbers, which mean nothing outside it.
            Calibrations(n_labels=len(held.rows), held_out=held if is_whole else None),
            cross_fit if is_whole else None,
        )
