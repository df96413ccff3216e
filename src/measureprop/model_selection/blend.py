"""Blending the methods that do best on labels that they did not see."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from measureprop.core.calibration import Calibration, log_shares
from measureprop.core.posterior import Posterior, TablePosterior
from measureprop.core.proportions import SAMPLE_ROWS, offsets_for, warn_unless_kept
from measureprop.core.rows import Subset, spread_over
from measureprop.estimators.labels import check_class_weight
from measureprop.estimators.predictors import CalibratedPredictor
from measureprop.model_selection.best_of import BestOf, Choice
from measureprop.model_selection.blend_predictor import BlendPosterior, BlendPredictor
from measureprop.model_selection.calibration import MIN_TO_CALIBRATE, Calibrations, answers_on_folds
from measureprop.model_selection.candidates import Candidate
from measureprop.model_selection.comparison import (
    ENOUGH_TO_COMPARE,
    Entry,
    compare,
    cross_fit_choice,
)
from measureprop.model_selection.folds import dev_rows, first_folds
from measureprop.model_selection.held_out import HeldOut, ignore_answer_warnings
from measureprop.model_selection.learner import Fitted, Learner, weights_of_classes
from measureprop.model_selection.suspects import contradicted_rows
from measureprop.model_selection.task import Task
from measureprop.propagation.driver import Callback
from measureprop.runtime.progress import stage
from measureprop.utils.checks import InputError, UnreachedWarning, warn

MAX_MEMBERS = 3
SHARPNESS = 2  # On n held-out labels, the weights are softmax(-SHARPNESS * sqrt(n) * log loss).
MIN_WEIGHT = 0.01  # A candidate with less weight is not worth its fit.
PRIOR_EXPONENTS = {"sqrt_balanced": 0.5, "balanced": 1.0}
# This many rows are predicted as if they were new, to fit the offsets for class proportions.
MAX_NEW_ROWS = 5000


class Member(NamedTuple):
    """A candidate in a blend, with its calibrations for the rows of the fit and for new rows."""

    learner: Learner
    of_nodes: Calibration
    of_new_rows: Calibration


@dataclass(kw_only=True)
class BlendLearner(Learner):
    """Fits every member, and blends their answers.

    Its `method`, and the estimator and the solution of its fits, are the first member's.
    """

    method: Candidate
    members: list[Member]  # the largest weight first
    weights: np.ndarray
    class_weight: Any

    def _log_prior(self, y: np.ndarray) -> np.ndarray:
        """Return the log of each class's smoothed share of the labels in `y` and the dev rows."""
        known, dev = y.copy(), dev_rows(self.task.dataset, y)
        known[dev] = self.task.dataset.labels[dev]
        classes, codes = np.unique(known[known >= 0], return_inverse=True)
        return log_shares(codes, len(classes))

    def _offsets(self, answers: list[Posterior], y: np.ndarray) -> np.ndarray:
        """Return what to add to the blended log probabilities before a row's class is chosen."""
        dataset = self.task.dataset
        if (wanted := self.method.wanted_shares(dataset, y)) is not None:
            blend = BlendPosterior(answers, self.weights, np.zeros(len(wanted)))
            rows = spread_over(len(blend), SAMPLE_ROWS)
            return offsets_for(blend.scores(rows[blend.reached[rows]]), wanted)
        if isinstance(self.class_weight, str):
            return -PRIOR_EXPONENTS[self.class_weight] * self._log_prior(y)
        weights = weights_of_classes(self.class_weight or {}, dataset, y)
        return np.log(np.maximum(weights, np.finfo(float).tiny))

    def blend_held_out(self, parts: list[HeldOut], y: np.ndarray) -> HeldOut:
        """Blend the members' calibrated answers for the same held-out labels."""
        classes, reached = parts[0].classes, np.ones(len(parts[0].rows), bool)
        answers: list[Posterior] = [
            TablePosterior(classes, part.log_odds, np.exp, reached) for part in parts
        ]
        blend = BlendPosterior(answers, self.weights, self._offsets(answers, y))
        return replace(parts[0], best=blend.best(), log_odds=blend.log_odds())

    def fit(
        self, y: np.ndarray, *, callback: Callback | None = None, start: Fitted | None = None
    ) -> Fitted:
        dataset, log_prior = self.task.dataset, self._log_prior(y)
        fits: list[Fitted] = []
        answers, predictors = [], []
        for learner, of_nodes, of_new_rows in self.members:
            with ignore_answer_warnings():  # The blend gives these warnings once, below.
                fitted = learner.fit(y, callback=None if fits else callback)
            fits.append(fitted)
            answers.append(replace(of_nodes, log_prior=log_prior).apply(fitted.posterior))
            calibration = replace(of_new_rows, log_prior=log_prior)
            predictors.append(CalibratedPredictor(fitted.predictor, calibration))
        offsets = self._offsets(answers, y)
        posterior = BlendPosterior(answers, self.weights, offsets)
        if n_unreached := np.count_nonzero(~posterior.reached):
            warn(f"{n_unreached} of {len(y)} points were reached by no label.", UnreachedWarning)
        if (wanted := self.method.wanted_shares(dataset, y)) is not None:
            warn_unless_kept(posterior.best(posterior.reached), wanted)
            # New rows get flatter probabilities than the graph's nodes, so they need other offsets.
            if not self.task.has_given_edges:
                rows = Subset(dataset.rows, spread_over(len(y), MAX_NEW_ROWS))
                as_new = [
                    p.posterior(rows, posterior.classes, self.task.runtime) for p in predictors
                ]
                offsets = self._offsets(as_new, y)
        predictor = BlendPredictor(predictors, self.weights, offsets)
        return replace(fits[0], posterior=posterior, predictor=predictor)


def _log_loss(held: HeldOut) -> float:
    return -float(held.log_probabilities()[np.arange(len(held.rows)), held.truth].mean())


def _select_members(
    ranking: list[Entry], task: Task, n_labels: int
) -> tuple[list[Entry], np.ndarray]:
    """Return the best candidates whose fits the memory can hold together, and their weights.

    `n_labels` is the number of independent held-out labels that the losses were measured on.
    """
    best = ranking[:MAX_MEMBERS]
    weights = softmax([-SHARPNESS * np.sqrt(n_labels) * entry.loss for entry in best])
    plans = [task.planned_for(entry.candidate).plan for entry in best]
    # A plan that works from disk has already used up the memory limit.
    needed = np.cumsum([np.inf if p.solves_on_disk or p.shard_rows else p.memory for p in plans])
    has_room = needed <= (task.runtime.memory_bytes or np.inf)
    count = max(1, int(np.sum(has_room & (weights >= MIN_WEIGHT))))
    return best[:count], weights[:count] / weights[:count].sum()


@dataclass(eq=False, repr=False)
class Blend(BestOf):
    """A blend of the three classifiers that do best in cross-validation. This is `method=auto`.

    The candidates are compared as in `BestOf`, and calibrated on the same held-out answers. The
    log probabilities of the best three are averaged, with weights that fall with their log loss.
    With under three labels a class, or under ten labels to hold out, it takes a single candidate,
    as `BestOf` does.

    Parameters
    ----------
    candidates : list or dict of classifiers, Pipelines or Methods, optional
        As in `BestOf`.
    class_weight : "sqrt_balanced", "balanced", mapping from class to weight, or None
        A row gets the class with the largest product of probability and weight. "balanced" divides
        by the class's share of the labels, which favours balanced accuracy, and None favours plain
        accuracy. "sqrt_balanced" divides by the square root of that share, as a compromise.
    class_proportions : mapping from class to share, or "labels", optional
        As in `MeasurePropagation`. They decide the classes in place of `class_weight`.
    few_labels : str, optional
        The candidate to take without a comparison, as in `BestOf`.
    quick : list of str
        The only candidates to try with over 50 classes, or on a large given graph.
    n_neighbors, metric, covariance, bandwidth, one_sided, unlabeled, n_jobs, random_state
        As in `BestOf`.

    Attributes
    ----------
    best_name_ : str
    estimator_ : estimator
        The candidate with the largest weight, fitted on all labels.
    results_ : DataFrame
        As in `BestOf`. Its column `weight` gives each candidate's share of the blend.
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

    def _candidate_class_weight(self) -> Any:
        """Return the candidates' `class_weight`. A mapping isn't passed on, to count only once."""
        return "balanced" if isinstance(self.class_weight, str) else None

    def _check_class_weight(self) -> None:
        if not isinstance(self.class_weight, str):
            check_class_weight(self.class_weight)
        elif self.class_weight not in PRIOR_EXPONENTS:
            raise InputError(
                "class_weight must be 'sqrt_balanced' or 'balanced', or map classes to weights; "
                f"got {self.class_weight!r}."
            )

    def choose(
        self, task: Task, y: np.ndarray, *, calibrates: bool = False, for_new_rows: bool = False
    ) -> Choice:
        """Compare the candidates, and return the learner that blends the best of them.

        A blend is always calibrated on the comparison's answers. If those are from a sample of the
        rows, `calibrates` allows further fits on all rows to replace them.
        """
        whole = self._contest(task, y)
        # Speech gets a single method, because the decoder calibrates that method's own scores.
        if sum(map(len, whole.folds)) < MIN_TO_CALIBRATE or task.dataset.is_speech:
            weight = self._candidate_class_weight() or self.class_weight
            single = BestOf(**self.get_params(deep=False) | {"class_weight": weight})
            return single.choose(task, y, calibrates=calibrates, for_new_rows=for_new_rows)

        options: dict[str, Any] = {"quick": self.quick, "for_new_rows": for_new_rows}
        comparison = compare(self.methods(), whole, _log_loss, **options)
        n_labels = comparison.contest.count_independent_labels()
        entries, weights = _select_members(comparison.ranking, task, n_labels)
        candidates = [entry.candidate for entry in entries]
        learners = [Learner(task.planned_for(one), one) for one in candidates]
        answers = [entry.answers for entry in entries]
        compared, folds = comparison.ranking, comparison.contest.folds
        if comparison.is_sampled and calibrates:
            # Labels lie further apart on the whole graph, which changes the scale of the answers.
            folds = first_folds(whole.folds, ENOUGH_TO_COMPARE)
            with stage("calibrate"):
                answers = [answers_on_folds(one, y, folds, for_new_rows) for one in learners]
            compared = [e._replace(answers=a) for e, a in zip(entries, answers, strict=True)]
        members = [
            Member(learner, as_nodes.calibration(), (as_new_rows or as_nodes).calibration())
            for learner, (as_nodes, as_new_rows) in zip(learners, answers, strict=True)
        ]
        learner = BlendLearner(
            task=learners[0].task,
            method=candidates[0],
            members=members,
            weights=weights,
            class_weight=self.class_weight,
        )
        parts = zip(answers, members, strict=True)
        held = learner.blend_held_out([a.as_nodes.calibrated_by(m.of_nodes) for a, m in parts], y)

        def blend_ranking(ranking: list[Entry]) -> HeldOut:
            best, own_weights = _select_members(ranking, task, n_labels)
            calibrated = [entry.answers.as_nodes for entry in best]
            return replace(learner, weights=own_weights).blend_held_out(calibrated, y)

        # Answers from a sample are indexed by the sample's rows, and not by the data set's.
        is_whole = calibrates or not comparison.is_sampled
        contradicted = contradicted_rows(held) if is_whole else []
        cross_fit = partial(cross_fit_choice, compared, folds, _log_loss, blend_ranking)
        return Choice(
            learner,
            comparison.table_with(candidates, weights.tolist()),
            len(comparison.contest.y),
            whole.confusion(held).accuracy,
            Calibrations(contradicted=contradicted, n_labels=len(held.rows)),
            cross_fit if is_whole else None,
        )
