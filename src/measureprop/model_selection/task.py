"""Fitting estimators on one data set, with one set of labels after another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from measureprop.core.column_scales import ColumnScales, TestedColumn
from measureprop.core.dataset import Dataset, without_labels
from measureprop.core.proportions import PROPORTIONS_WARNING
from measureprop.core.rows import Subset, find_frame_width, values_per_row
from measureprop.estimators.base import PartlyLabelledClassifier as Estimator
from measureprop.estimators.kernel_machines import S3PCM
from measureprop.estimators.method import Method
from measureprop.estimators.propagation_base import PropagationClassifier
from measureprop.estimators.smoothed import SmoothedFeatures
from measureprop.estimators.third_party import list_estimators, seed_unseeded
from measureprop.graph.functions import GraphFunction
from measureprop.graph.graph import Graph
from measureprop.graph.settings import WEIGHTED, GraphSettings
from measureprop.model_selection.class_settings import restrict_class_settings
from measureprop.model_selection.forests import estimate_forest_bytes, resolve_forest_bounds
from measureprop.model_selection.held_out import HeldOut
from measureprop.propagation.driver import Callback
from measureprop.runtime.plan import Demand, Plan, Sizes, make_plan
from measureprop.runtime.progress import report_progress
from measureprop.runtime.settings import Runtime
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError, UnreachedWarning, setting
from measureprop.utils.warnings import filter_warnings

# Fits on folds stop at this `mean_tol`. Only statistics over many rows are read from them, such as
# an accuracy or a calibration, and those converge long before the slowest node does.
FOLD_MEAN_TOL = 0.02
Reading = TypeVar("Reading")


@contextmanager
def ignore_answer_warnings() -> Iterator[None]:
    """Silence the warnings about unreached rows and class sizes, in a fit that is not final."""
    with (
        filter_warnings("ignore", UnreachedWarning),
        filter_warnings("ignore", message=PROPORTIONS_WARNING),
    ):
        yield


def plan_fit(
    estimator: Estimator,
    graph_defaults: Mapping[str, Any],
    runtime: Runtime,
    sizes: Sizes,
    n_edges: int | None = None,
) -> Plan:
    """Plan a fit within the runtime's memory limit. `n_edges` is for a graph that is given."""
    searches = estimator.takes_graph and n_edges is None
    graph, own = estimator.resolve_graph_settings(graph_defaults), estimator.footprint(sizes)
    demand = Demand(
        n_rows=sizes.n_rows,
        n_columns=sizes.n_columns,
        frame_width=sizes.frame_width * graph.shares_frames,
        n_classes=sizes.n_classes,
        n_neighbors=min(graph.n_neighbors, sizes.n_rows) if searches else 0,
        n_given_edges=n_edges or 0,
        stores_graph=searches or (estimator.takes_graph and graph.ordering != "none"),
        footprint=replace(own, fixed=own.fixed + estimate_forest_bytes(estimator, sizes)),
        n_ranks=runtime.n_ranks,
        checkpoints=runtime.checkpoint_seconds is not None,
    )
    return make_plan(demand, runtime.memory_bytes)


@dataclass(frozen=True)
class Task:
    """A data set, a runtime and a cache of the last graph, on which estimators are fitted.

    A set of labels is always called `y`. It holds each row's index in `dataset.classes`, or -1 for
    a row whose label the estimator is not given. All MPI ranks must make the same calls in the
    same order.
    """

    dataset: Dataset
    runtime: Runtime
    seed: Any = 0  # any value of a `random_state`, for the folds and for estimators without a seed
    # What "auto" means for this data, in an estimator's graph parameters.
    graph_defaults: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    # The largest number of labels that a fit will be given. By default it is all of the data set's.
    max_labels: int | None = None
    shared_plan: Plan | None = None  # With one plan, all estimators can use one stored graph.
    given_graph: Graph | None = None
    sample_weight: np.ndarray | None = None
    use_decision_values: bool = False  # as in `Method`
    min_mean_tol: float = 0.0  # Every solver gets at least this `mean_tol`.
    _cache: dict[str, Any] = field(default_factory=dict)  # Copies of the task share it.
    # The outcome of `find_irrelevant_columns` for each set of labels. Copies share it too.
    _irrelevant: dict[str, list[TestedColumn]] = field(default_factory=dict)

    @property
    def has_given_edges(self) -> bool:
        """Whether the edges are the user's own, and don't follow from the rows' distances."""
        graph = self.given_graph
        return self.dataset.weights is not None or (graph is not None and graph.geometry is None)

    def plan(self, estimator: Estimator) -> Plan:
        """Decide which stages of a fit work from disk. Raises if it exceeds the memory even so."""
        if self.shared_plan is not None:
            return self.shared_plan
        dataset, n_columns = self.dataset, values_per_row(self.dataset.rows)
        n_labels = self.max_labels or int(np.count_nonzero(dataset.labels >= 0))
        width = find_frame_width(dataset.rows)
        sizes = Sizes(len(dataset.labels), n_columns, len(dataset.classes), n_labels, width)
        n_edges = None if dataset.weights is None else dataset.weights.nnz
        return plan_fit(estimator, self.graph_defaults, self.runtime, sizes, n_edges)

    def find_irrelevant_columns(self, y: np.ndarray | None) -> list[TestedColumn]:
        """Return the table's columns that the graph leaves out when it is given these labels."""
        dataset = self.dataset
        if y is None or dataset.column_scales is None or dataset.weights is not None:
            return []
        if (key := digest(dataset.fingerprint, y)) not in self._irrelevant:
            self._irrelevant[key] = dataset.column_scales.find_irrelevant(dataset.rows, y)
        return self._irrelevant[key]

    def compute_column_scales(self, y: np.ndarray | None) -> np.ndarray | None:
        """Return the factor on each feature of a mixed table, in a fit on these labels."""
        columns = self.dataset.column_scales
        return columns.exclude(self.find_irrelevant_columns(y)) if columns else None

    def graph(self, estimator: Estimator, y: np.ndarray | None = None) -> Graph | None:
        """Return the graph that the estimator is fitted on, or None if it takes no graph.

        The labels choose, weigh and project the columns, so `y` must hold none that will be scored.
        """
        if not estimator.takes_graph:
            return None
        if self.given_graph is not None:
            return self.given_graph
        dataset, scales = self.dataset, self.compute_column_scales(y)
        settings = estimator.resolve_graph_settings(self.graph_defaults)
        if settings.covariance == WEIGHTED and y is not None and dataset.weights is None:
            columns = dataset.column_scales or ColumnScales.standard(dataset.rows)
            scales = columns.weight_by_labels(dataset.rows, y)
        settings, n_parts = settings.without_label_weights(), self.plan(estimator).n_parts
        function = settings.graph_function and GraphFunction.wrap(settings.graph_function)
        # An id() is unique only while its object lives, so the cache holds on to the settings.
        named = vars(settings) | {"graph_function": function and function.list_ids()}
        labels = y if settings.discriminant_axes and dataset.weights is None else None
        key = digest(named, scales, labels, [dataset.fingerprint, len(dataset.labels), n_parts])
        if self._cache.get("key") != key:
            self._cache.clear()  # This frees the last graph's memory for the new one.
            graph = self._build_graph(settings, scales, labels, n_parts)
            self._cache.update(graph=graph, key=key, settings=settings)
        return self._cache["graph"]

    def _build_graph(
        self,
        settings: GraphSettings,
        column_scales: np.ndarray | None,
        labels: np.ndarray | None,
        n_parts: int,
    ) -> Graph:
        dataset = self.dataset
        if settings.temporal_weight and dataset.follows is None:
            key = setting("graph.temporal_weight")
            raise InputError(f"{key} joins consecutive frames, so it needs a speech data set.")
        storage: dict[str, Any] = {
            "runtime": self.runtime,
            "cache_key": dataset.fingerprint or None,
            "n_parts": n_parts,
        }
        if dataset.weights is not None:
            if settings.graph_function is not None or settings.discriminant_axes:
                raise InputError(f"{dataset.title} has its own edges, so it takes no other graph.")
            return Graph.from_weights(dataset.weights, ordering=settings.ordering, **storage)
        from_data: dict[str, Any] = {"column_scales": column_scales, "follows": dataset.follows}
        return Graph.build(dataset.rows, **asdict(settings), labels=labels, **from_data, **storage)

    def _configure(self, estimator: Estimator, y: np.ndarray) -> Estimator:
        """Return an unfitted copy whose parameters are those that a fit on `y` will really use."""
        settings = estimator.resolve_graph_settings(self.graph_defaults)
        estimator = clone(estimator).set_graph_params(**asdict(settings))
        if self.runtime.threads and "n_jobs" in estimator.get_params(deep=False):
            estimator.set_params(n_jobs=self.runtime.threads)
        for part in list_estimators(estimator):
            if isinstance(part, SmoothedFeatures) and part.column_scales is None:
                part.set_params(column_scales=self.compute_column_scales(y))
            elif isinstance(part, Method):
                part.set_params(use_decision_values=self.use_decision_values)
            elif isinstance(part, PropagationClassifier) and self.min_mean_tol:
                own = 0.0 if isinstance(part.mean_tol, str) else part.mean_tol
                part.set_params(mean_tol=max(own, self.min_mean_tol))
        seed_unseeded(estimator, self.seed)
        restrict_class_settings(estimator, self.dataset.classes, y)
        resolve_forest_bounds(estimator, int(np.count_nonzero(y >= 0)), self.dataset.rows.shape[1])
        return estimator

    def fit(
        self,
        estimator: Estimator,
        y: np.ndarray,
        *,
        callback: Callback | None = None,
        start: Estimator | None = None,
    ) -> Estimator:
        """Return a copy of the estimator that is fitted on the labels `y`.

        A fitted estimator `start` gives a warm start. It is refitted in place, so don't reuse it.
        """
        if hasattr(estimator, "fit_members"):  # A blend fits each of its members on this task.
            return estimator.fit_members(self, y, callback)
        dataset, graph = self.dataset, self.graph(estimator, y)
        fitted = self._configure(estimator, y)
        if self.sample_weight is not None and not has_fit_parameter(fitted, "sample_weight"):
            raise InputError(f"{type(fitted).__name__} takes no sample_weight.")
        offered = {
            "graph": graph,
            "runtime": self.runtime,
            "sample_weight": self.sample_weight,
            "groups": dataset.groups,
            "follows": dataset.follows,
            "callback": callback,
        }
        extras = {
            k: v for k, v in offered.items() if v is not None and has_fit_parameter(fitted, k)
        }

        # Most of S3PCM's fit doesn't depend on the labels, so its last basis is kept.
        machine = self._cache.pop("machine", None)
        if machine is not None and machine.graph_ is graph and machine.has_basis_for(fitted):
            fitted = copy(machine).set_params(**fitted.get_params(deep=False))
            with fitted.taking_codes(dataset.classes):
                fitted.relabel(y, sample_weight=self.sample_weight)
        else:
            del machine  # This frees its memory for the new fit.
            fitted = fitted if start is None else fitted.start_from(start)
            with fitted.taking_codes(dataset.classes):
                fitted.fit(dataset.rows, y, **extras)
        if isinstance(fitted, S3PCM):
            self._cache["machine"] = fitted
        if isinstance(fitted, Method) and fitted.supervised_:
            estimator.set_params(supervised=True)  # This saves later fits the try on all rows.
        if not hasattr(fitted, "posterior_"):  # A supervised estimator keeps no training rows.
            fitted.posterior_ = fitted.predict_posterior(dataset.rows, runtime=self.runtime)
        return fitted

    def fit_folds(
        self,
        estimators: Sequence[Estimator],
        y: np.ndarray,
        folds: Sequence[np.ndarray],
        read: Callable[[Estimator, np.ndarray], Reading],
    ) -> list[list[Reading]]:
        """Fit without each fold's labels, and return `read(fitted, fold)` by estimator and fold.

        Only one fit is in memory at a time. Within a fold, an estimator that supports it starts
        from the fit of the one before it. A start from another fold would know the held-out labels.
        The solvers stop at FOLD_MEAN_TOL.
        """
        task = replace(self, min_mean_tol=FOLD_MEAN_TOL)
        readings: list[list[Reading]] = [[] for _ in estimators]
        for number, fold in enumerate(folds):
            training_labels, fitted = without_labels(y, fold), None
            for index, estimator in enumerate(estimators):
                if not estimator.supports_warm_start or type(fitted) is not type(estimator):
                    fitted = None
                with ignore_answer_warnings():  # The fit on all labels gives them once.
                    fitted = task.fit(estimator, training_labels, start=fitted)
                readings[index].append(read(fitted, fold))
                n_done = number * len(estimators) + index + 1
                report_progress("fits", n_done, len(folds) * len(estimators))
        return readings

    def read_held_out(self, fitted: Estimator, fold: np.ndarray, for_new_rows: bool) -> HeldOut:
        """Read the answers for a fold and, with `for_new_rows`, also predict it as new rows."""
        held = HeldOut.read(fitted.posterior_, self.dataset, fold)
        if not for_new_rows:
            return held
        # A supervised classifier treats all rows as new, and given edges can't place new rows.
        if not fitted.uses_unlabelled_rows or (fitted.takes_graph and self.has_given_edges):
            return replace(held, new_row_log_odds=held.log_odds)
        as_new = fitted.predict_posterior(Subset(self.dataset.rows, fold), runtime=self.runtime)
        return held.with_new_row_answers(as_new)

    def out_of_fold(
        self,
        estimator: Estimator,
        y: np.ndarray,
        folds: Sequence[np.ndarray],
        *,
        for_new_rows: bool = False,
    ) -> HeldOut:
        """Predict the rows of each fold, by a fit that is not given their labels."""
        read = partial(self.read_held_out, for_new_rows=for_new_rows)
        return HeldOut.concatenate(self.fit_folds([estimator], y, folds, read)[0])
