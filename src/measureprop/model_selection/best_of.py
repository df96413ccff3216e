"""Choosing the method that does best on labels that it did not see."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from measureprop.core.dataset import Dataset
from measureprop.core.rows import MatrixLike
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.labels import PSEUDO_COUNT
from measureprop.estimators.method import Method, as_estimator
from measureprop.graph.graph import Graph
from measureprop.model_selection.calibration import MIN_TO_CALIBRATE, Calibrations
from measureprop.model_selection.candidates import (
    adapt_candidate,
    default_candidates,
    find_own_graph,
    find_skip_reason,
    is_duplicate,
)
from measureprop.model_selection.class_settings import list_class_weights, match_classes
from measureprop.model_selection.comparison import (
    Choice,
    Trial,
    cross_fit_choice,
    sample_task,
)
from measureprop.model_selection.folds import (
    find_dev_rows,
    make_validation_folds,
    take_enough_folds,
)
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.on_arrays import MetaEstimator
from measureprop.model_selection.race import Race
from measureprop.model_selection.task import Task
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.utils.checks import InputError, Seed, check_number, setting
from measureprop.utils.warnings import filter_warnings

MIN_LABELS_PER_CLASS = 3  # With fewer on average, a fold's scores are mostly chance.
ENOUGH_TO_COMPARE = 1000  # Once this many labels have been held out, no further fold is fitted.
# With more classes, or with more rows that can't be sampled, only the quick candidates are tried.
MAX_CLASSES_FOR_ALL = 50
MAX_ROWS_FOR_ALL = 40_000


def rank_trials(trials: list[Trial]) -> list[Trial]:
    """Return the trials that were scored, the one with the lowest loss first."""
    return sorted((trial for trial in trials if not trial.skipped), key=lambda trial: trial.loss)


def tabulate_trials(
    trials: list[Trial], dataset: Dataset, weights: dict[str, float]
) -> list[dict[str, Any]]:
    """Return a row for each candidate. `weights` holds those of the chosen ones, by name."""

    def list_results(trial: Trial) -> dict[str, Any]:
        if trial.skipped and not trial.seconds:
            return {"skipped": trial.skipped}
        results = dict.fromkeys(("log_loss", "balanced_accuracy", "accuracy"))
        results |= {"seconds": trial.seconds, "weight": weights.get(trial.settings["method"], 0.0)}
        if trial.skipped:  # Scores on the first folds can't be compared with those on all.
            return results | {"skipped": trial.skipped}
        counts = trial.answers.count_confusions(dataset)
        return results | {
            "log_loss": trial.loss,
            "balanced_accuracy": counts.balanced_accuracy,
            "accuracy": counts.accuracy,
        }

    return [trial.settings | list_results(trial) for trial in trials]


@dataclass(eq=False, repr=False)
class BestOf(MetaEstimator, GraphClassifier):
    """The best of several classifiers, by cross-validation on the labels.

    All candidates get the same folds, and the lowest log loss wins. A candidate's graph parameters
    that are "auto" take the values given here. Large inputs are compared on a sample, and
    candidates that would exceed the memory are skipped. `Blend`, which is `method=auto`, averages
    the best three instead, and is usually more accurate.

    Parameters
    ----------
    candidates : list or dict of classifiers, Pipelines or Methods, optional
        The methods to compare. By default these are four methods on one graph, measure propagation
        on other graphs and with priors, two classifiers on the neighbours' features, and three
        supervised classifiers.
    class_weight : "balanced", mapping from class to weight, or None
        Weighs the classes in the comparison, and in every candidate that has no weights yet.
        In the comparison, "balanced" weighs a class of n labels by 1 / (n + 5).
    class_proportions : mapping from class to share, or "labels", optional
        As in `MeasurePropagation`. They are imposed on whichever candidate is chosen.
    few_labels : str, optional
        The name of the candidate to take without a comparison, if there are fewer than three labels
        for each class. By default it is "mp_smoothed" for text and for features beside a given
        graph, and otherwise "poisson". If there is no such candidate, the first one is taken.
    quick : list of str
        The names of the only candidates to try with over 50 classes, or on a large given graph.
        If none has such a name, all are tried.
    unlabeled, n_jobs, and the graph's parameters
        As in `MeasurePropagation`.
    random_state : int, RandomState or None
        Shuffles the labels, and seeds the candidates that have no seed.

    Attributes
    ----------
    best_name_ : str
    estimator_ : estimator
        The chosen candidate, fitted on all labels.
    results_ : DataFrame
        Each candidate's own graph parameters, and its log loss, accuracies, seconds and weight in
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
    quick: Sequence[str] | None = ("mp", "poisson", "mp_smoothed", "concatenated", "logistic")
    random_state: Seed = 0

    runs_on_ranks = True  # It then chooses among the candidates that do.
    _calibrates = False  # whether `fit` gives calibrated probabilities

    @property
    def needs_features(self) -> bool:
        return False  # It skips the candidates that do.

    def _name_candidates(self) -> dict[str, Method]:
        given = default_candidates() if self.candidates is None else self.candidates
        pairs = given.items() if isinstance(given, Mapping) else [("", one) for one in given]
        methods: dict[str, Method] = {}
        for name, one in pairs:
            method = Method.wrap(one)
            name = name or method.name
            methods[f"{name}-{len(methods) + 1}" if name in methods else name] = method
        return methods

    def make_candidates(self) -> dict[str, Estimator]:
        """Return a copy of each candidate, under a unique name."""
        return {name: as_estimator(method) for name, method in self._name_candidates().items()}

    def _sort_by_preference(self, names: Sequence[str], task: Task | None = None) -> list[str]:
        """Sort the candidates' names, starting with the best guess for this kind of data."""
        preferred = [self.few_labels, "poisson"]
        if task is not None and (task.has_given_edges or task.dataset.is_mainly_text):
            preferred.insert(1, "mp_smoothed")
        # False sorts before True, so an earlier entry of `preferred` comes first.
        return sorted(names, key=lambda name: [name != one for one in preferred])

    def _get_candidate_class_weight(self) -> Any:
        """Return the `class_weight` for the candidates that have none of their own."""
        return self.class_weight

    def _check_class_proportions(self) -> None:
        shares, name = self.class_proportions, setting("method.class_proportions")
        if isinstance(shares, Mapping) or np.ndim(shares) == 1:
            for share in shares.values() if isinstance(shares, Mapping) else shares:
                check_number(f"Each share in {name}", share, above=0)
        elif not (shares is None or (isinstance(shares, str) and shares == "labels")):
            raise InputError(
                f"{name} must be 'labels', or give each class's share; got {shares!r}."
            )

    def check_settings(self) -> None:
        super().check_settings()
        self._check_class_proportions()
        if self.quick is not None and np.ndim(self.quick) != 1:
            name = setting("method.quick")
            raise InputError(f"{name} must be a list of candidates' names; got {self.quick!r}.")
        methods = self._name_candidates()
        if not methods or self.few_labels not in (None, *methods):
            raise InputError(
                f"{setting('method.few_labels')} must be one of the candidates "
                f"({', '.join(methods) or 'there are none'}); got {self.few_labels!r}."
            )
        for name, method in methods.items():
            try:
                method.check_settings()
            except InputError as error:
                raise InputError(f"{setting('method.candidates')}.{name}: {error}") from None

    def footprint(self, sizes: Sizes) -> Footprint:
        """Return the footprint of a graph method. Each candidate is planned again when chosen."""
        candidates = self.make_candidates()
        preferred = [candidates[name] for name in self._sort_by_preference([*candidates])]
        return max(preferred, key=lambda candidate: candidate.takes_graph).footprint(sizes)

    def _make_folds(self, task: Task, y: np.ndarray) -> list[np.ndarray]:
        """Hold out the dev rows or else folds of `y`. There are no folds if labels are too few."""
        given = y[y >= 0]
        is_few = len(given) < MIN_LABELS_PER_CLASS * len(np.unique(given))
        if is_few and not len(find_dev_rows(task.dataset, y)):
            return []
        return make_validation_folds(task.dataset, y, task.seed)

    def make_trials(self, task: Task, y: np.ndarray) -> list[Trial]:
        """Return a trial for each candidate, adapted to the data or with a reason to skip it."""
        dataset, texts = task.dataset, task.dataset.text_features
        own_graph = asdict(self.resolve_graph_settings(task.graph_defaults))
        task = replace(task, graph_defaults=own_graph)
        given = {
            "class_weight": self._get_candidate_class_weight(),
            "class_proportions": self.class_proportions,
        }
        class_settings = {k: match_classes(k, v, dataset.classes) for k, v in given.items()}
        trials, usable = [], dict[str, Estimator]()
        for name, candidate in self.make_candidates().items():
            skipped = find_skip_reason(candidate, class_settings, task, y)
            if not skipped:
                same = [key for key, one in usable.items() if is_duplicate(candidate, one, task)]
                skipped = f"It is the same as {same[0]} here." if same else ""
                usable[name] = candidate
            changes = candidate.get_graph_params() if find_own_graph(candidate, task) else {}
            graph = ", ".join(f"{key}={value}" for key, value in changes.items())
            adapted = adapt_candidate(candidate, class_settings, dataset.rows, texts)
            adapted.fill_graph_params(own_graph)
            trials.append(Trial({"method": name, "graph": graph}, adapted, skipped))
        return trials

    def _choose_without_comparison(self, task: Task, y: np.ndarray) -> Choice:
        trials = {trial.settings["method"]: trial for trial in self.make_trials(task, y)}
        names = self._sort_by_preference([*trials], task)
        for name in names:
            if not trials[name].skipped:
                return Choice(trials[name].estimator, {"method": name})
        raise InputError(f"No candidate suits this data. {trials[names[0]].skipped}")

    def _skip_slow(self, trials: list[Trial], task: Task, y: np.ndarray) -> list[Trial]:
        """Skip the candidates that take too long here. `y` is for the sample, if there is one."""
        quick = self.quick or ()
        is_costly = len(np.unique(y[y >= 0])) > MAX_CLASSES_FOR_ALL or len(y) > MAX_ROWS_FOR_ALL
        is_costly &= any(t.settings["method"] in quick and not t.skipped for t in trials)
        is_sampled = len(y) < len(task.dataset.labels)
        is_learnt = self.resolve_graph_settings(task.graph_defaults).depends_on_labels

        def find_reason(trial: Trial) -> str:
            if is_costly and trial.settings["method"] not in quick:
                return f"It is not in {setting('method.quick')}."
            graph = find_own_graph(trial.estimator, task)
            if is_sampled and graph and graph.depends_on_labels and not is_learnt:
                return "A graph for each fold would take too long."
            return ""

        return [replace(trial, skipped=trial.skipped or find_reason(trial)) for trial in trials]

    def _compare(
        self,
        task: Task,
        y: np.ndarray,
        folds: list[np.ndarray],
        for_new_rows: bool,
    ) -> tuple[list[Trial], Task, list[np.ndarray]]:
        """Return the candidates' trials, and the task and folds that they were scored on.

        That task holds a sample of the rows if there are many.
        """
        trials, shared = self.make_trials(task, y), replace(task, shared_plan=task.plan(self))
        compute_losses = partial(self._compute_losses, task, y)
        sample, y, folds = sample_task(shared, y, folds)
        folds = take_enough_folds(folds, ENOUGH_TO_COMPARE)
        trials = self._skip_slow(trials, task, y)
        if any(trial.estimator.takes_graph and not trial.skipped for trial in trials):
            sample.graph(self, y)  # Built first, so that its time counts as no candidate's.
        is_hopeless = partial(self._is_hopeless, sample, folds)
        with stage("choose"), filter_warnings("ignore", ConvergenceWarning):
            trials = Race(sample, y, folds, compute_losses, is_hopeless, for_new_rows).run(trials)
        if all(trial.skipped for trial in trials):
            raise InputError(f"No candidate suits this data. {trials[0].skipped}")
        return trials, sample, folds

    def _is_hopeless(self, task: Task, folds: list[np.ndarray], gaps: np.ndarray) -> bool:
        """Return whether `Race` drops a candidate that trails its rivals by at least `gaps`."""
        return False  # `results_` compares all candidates on all folds.

    def _compute_losses(self, task: Task, y: np.ndarray, held: HeldOut) -> np.ndarray:
        """Return each label's log loss, times a weight from `class_weight` whose mean is 1."""
        if self.class_weight == "balanced":
            weights = 1 / (np.bincount(held.truth) + PSEUDO_COUNT)
        else:
            weights = list_class_weights(self.class_weight, task.dataset.classes, y)
        return held.losses() * weights[held.truth] / weights[held.truth].mean()

    def choose(
        self, task: Task, y: np.ndarray, *, calibrates: bool = False, for_new_rows: bool = False
    ) -> Choice:
        """Compare the candidates on the task's dev rows or, without any, on folds of `y`.

        With `calibrates`, the comparison's answers also calibrate the winner, unless they are from
        a sample of the rows. `for_new_rows` adds the calibration of rows outside the fit.
        """
        if not (folds := self._make_folds(task, y)):
            return self._choose_without_comparison(task, y)
        loss = partial(self._compute_losses, task, y)
        trials, sample, folds = self._compare(task, y, folds, calibrates and for_new_rows)
        ranking, is_whole = rank_trials(trials), sample.dataset is task.dataset
        winner, name = ranking[0], ranking[0].settings["method"]
        can_calibrate = is_whole and len(winner.answers.rows) >= MIN_TO_CALIBRATE
        cross_fit = partial(cross_fit_choice, ranking, folds, loss, lambda best: best[0].answers)
        return Choice(
            winner.estimator,
            {"method": name},
            tabulate_trials(trials, task.dataset, {name: 1.0}),
            len(sample.dataset.labels),
            winner.answers.count_confusions(task.dataset).accuracy,
            Calibrations.fit(winner.answers) if calibrates and can_calibrate else None,
            cross_fit if is_whole else None,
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
        self.check_settings()
        task = self._make_task(self, X, y, graph=graph, runtime=runtime)
        codes = task.dataset.labels
        choice = self.choose(task, codes, calibrates=self._calibrates, for_new_rows=True)
        self.best_name_ = choice.settings["method"]
        self.results_ = pd.DataFrame(choice.table)
        return self._copy_results(task.fit(choice.estimator, codes), codes)
