"""Choosing the method that does best on labels that it did not see."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from measureprop.core.rows import MatrixLike
from measureprop.estimators.labels import PSEUDO_COUNT, check_class_weight
from measureprop.estimators.method import Method
from measureprop.graph.graph import Graph
from measureprop.model_selection.calibration import MIN_TO_CALIBRATE, Calibrations
from measureprop.model_selection.candidates import Candidate, default_candidates
from measureprop.model_selection.comparison import Contest, compare, cross_fit_choice
from measureprop.model_selection.folds import dev_rows, validation_folds
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.learner import Learner, Wrapper, weights_of_classes
from measureprop.model_selection.task import Task, task_on_arrays
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.settings import Runtime
from measureprop.utils.checks import InputError, Seed, setting

MIN_LABELS_PER_CLASS = 3  # With fewer on average, a fold's scores are mostly chance.


@dataclass(frozen=True)
class Choice:
    """The chosen learner, and the comparison that led to it, if the labels allowed one."""

    learner: Learner
    table: list[dict[str, Any]] = field(default_factory=list)  # a row for each candidate
    n_rows: int = 0  # the number of rows that the candidates were compared on
    accuracy: float | None = None  # the learner's, on the held-out labels
    calibrations: Calibrations | None = None  # None if calibrating would take further fits
    # This function answers each fold by a choice that was made on the other folds. It is None if
    # the candidates were compared on a sample of the rows.
    cross_fit: Callable[[], HeldOut] | None = None


@dataclass(eq=False, repr=False)
class BestOf(Wrapper):
    """The best of several classifiers, by cross-validation on the labels.

    All candidates get the same folds, and the least log loss wins. They share a graph, except as
    far as they have graph parameters of their own. Large inputs are compared on a sample, and
    candidates that would exceed the memory are passed over. `Blend`, which is `method=auto`,
    averages the best three instead, and is usually more accurate.

    Parameters
    ----------
    candidates : list or dict of classifiers, Pipelines or Methods, optional
        By default four methods on one graph, measure propagation on other graphs and with priors,
        two classifiers on the neighbours' features, and three supervised classifiers.
    class_weight : "balanced", mapping from class to weight, or None
        Weighs the classes in the comparison, and in every candidate that has no weights yet.
        In the comparison, "balanced" weighs a class of n labels by 1 / (n + 5).
    class_proportions : mapping from class to share, or "labels", optional
        As in `MeasurePropagation`. They are imposed on whichever candidate is chosen.
    few_labels : str, optional
        The name of the candidate to take without a comparison, under three labels a class. By
        default "mp_smoothed" for text and for features beside a given graph, and else "poisson".
        If there is no such candidate, it is the first.
    quick : list of str
        The names of the only candidates to try with over 50 classes, or on a large given graph.
        If none has such a name, all are tried.
    n_neighbors, metric, covariance, bandwidth, one_sided, unlabeled, n_jobs
        As in `MeasurePropagation`.
    random_state : int, RandomState or None
        Shuffles the labels, and seeds the candidates that have no seed.

    Attributes
    ----------
    best_name_ : str
    estimator_ : estimator
        The chosen candidate, fitted on all labels.
    results_ : DataFrame
        Each candidate's changes to the graph, and its log loss, accuracies, seconds and weight in
        the answer, or the reason why it was skipped.
    classes_, transduction_, label_distributions_, posterior_, labelled_
        As in `MeasurePropagation`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.linear_model import LogisticRegression
    >>> from measureprop import MeasurePropagation
    >>> X, y = make_moons(300, noise=0.05, random_state=0)
    >>> y[30:] = -1
    >>> BestOf([LogisticRegression(), MeasurePropagation()]).fit(X, y).best_name_
    'MeasurePropagation'
    """

    candidates: Any = None
    _: KW_ONLY
    class_weight: Any = "balanced"
    class_proportions: Any = None
    few_labels: str | None = None
    quick: Sequence[str] = ("mp", "poisson", "mp_smoothed", "concatenated", "logistic")
    n_neighbors: int = 10
    metric: str = "euclidean"
    covariance: str = "none"
    bandwidth: float | str = "local"
    one_sided: float = 0.2
    unlabeled: object = -1
    n_jobs: int | None = None
    random_state: Seed = 0

    runs_on_ranks = True  # It then chooses among the candidates that do.
    _calibrates = False  # whether `fit` gives calibrated probabilities

    def _candidate_class_weight(self) -> Any:
        return self.class_weight

    def methods(self) -> list[Candidate]:
        """Return the candidates, each under a name of its own."""
        given = default_candidates() if self.candidates is None else self.candidates
        pairs = given.items() if isinstance(given, Mapping) else [("", one) for one in given]
        methods: dict[str, Candidate] = {}
        for name, one in pairs:
            method = Method.of(one)
            name = name or method.name
            name += f"-{len(methods) + 1}" if name in methods else ""
            methods[name] = Candidate(
                method.estimator,
                name,
                method.supervised,
                make=method.make,
                class_weight=self._candidate_class_weight(),
                class_proportions=self.class_proportions,
            )
        return list(methods.values())

    def _by_preference(self, task: Task | None = None) -> list[Candidate]:
        """Return the candidates, starting with the best guess for this kind of data."""
        names = [self.few_labels, "poisson"]
        if task is not None and (task.has_given_edges or task.dataset.is_mainly_text):
            names.insert(1, "mp_smoothed")
        return sorted(self.methods(), key=lambda one: [one.name != name for name in names])

    def _check_class_weight(self) -> None:
        check_class_weight(self.class_weight)

    def check_settings(self) -> None:
        super().check_settings()
        self._check_class_weight()
        names = [method.name for method in self.methods()]
        if not names or self.few_labels not in (None, *names):
            raise InputError(
                f"{setting('method.few_labels')} must be one of the candidates "
                f"({', '.join(names) or 'there are none'}); got {self.few_labels!r}."
            )
        for method in self.methods():
            try:
                method.check()
            except InputError as error:
                raise InputError(f"{setting('method.candidates')}.{method.name}: {error}") from None

    def footprint(self, sizes: Sizes) -> Footprint:
        """Return the footprint of a graph method. Each candidate is planned again when chosen."""
        return max(self._by_preference(), key=lambda one: one.takes_graph).footprint(sizes)

    def _contest(self, task: Task, y: np.ndarray) -> Contest:
        """Hold out the dev rows or else folds of `y`. There are no folds if labels are too few."""
        given = y[y >= 0]
        is_few = len(given) < MIN_LABELS_PER_CLASS * len(np.unique(given))
        if is_few and not len(dev_rows(task.dataset, y)):
            return Contest(task, y, [])
        return Contest(task, y, validation_folds(task.dataset, y, task.seed))

    def _best_guess(self, task: Task, y: np.ndarray) -> Candidate:
        """Return the candidate to take without a comparison."""
        methods = self._by_preference(task)
        for method in methods:
            if not method.objection(task, y):
                return method
        raise InputError(f"No candidate suits this data. {methods[0].objection(task, y)}")

    def _weighted_loss(self, contest: Contest, held: HeldOut) -> float:
        """Return the mean log loss under `class_weight`."""
        if self.class_weight == "balanced":
            weights = 1 / (np.bincount(held.truth) + PSEUDO_COUNT)
        else:
            weights = weights_of_classes(self.class_weight or {}, contest.task.dataset, contest.y)
        return float(np.average(held.losses(), weights=weights[held.truth]))

    def choose(
        self, task: Task, y: np.ndarray, *, calibrates: bool = False, for_new_rows: bool = False
    ) -> Choice:
        """Compare the candidates on the task's dev rows or, without any, on folds of `y`.

        With `calibrates`, the comparison's answers also calibrate the winner, unless they are from
        a sample of the rows. `for_new_rows` adds the calibration of rows outside the fit.
        """
        contest = self._contest(task, y)
        if not contest.folds:
            guess = self._best_guess(task, y)
            return Choice(Learner(task.planned_for(guess), guess))
        loss_of = partial(self._weighted_loss, contest)
        options: dict[str, Any] = {"quick": self.quick, "for_new_rows": calibrates and for_new_rows}
        comparison = compare(self.methods(), contest, loss_of, **options)
        winner, answers, _ = comparison.ranking[0]
        is_enough = len(answers.as_nodes.rows) >= MIN_TO_CALIBRATE and not comparison.is_sampled

        def cross_fit() -> HeldOut:
            entries, folds = comparison.ranking, comparison.contest.folds
            return cross_fit_choice(entries, folds, loss_of, lambda best: best[0].answers.as_nodes)

        return Choice(
            Learner(task.planned_for(winner), winner),
            comparison.table_with([winner], [1.0]),
            len(comparison.contest.y),
            comparison.contest.confusion(answers.as_nodes).accuracy,
            Calibrations.of(answers) if calibrates and is_enough else None,
            None if comparison.is_sampled else cross_fit,
        )

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        graph: Graph | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Choose a candidate and fit it. The parameters are those of `MeasurePropagation.fit`."""
        rows, seed = self._checked_rows(X, reset=True), self.random_state
        task = task_on_arrays(Method(self), rows, y, seed=seed, graph=graph, runtime=runtime)
        codes = task.dataset.labels
        choice = self.choose(task, codes, calibrates=self._calibrates, for_new_rows=True)
        self.best_name_ = choice.learner.method.name
        self.results_ = pd.DataFrame(choice.table)
        return self._adopt(choice.learner.fit(codes), codes)
