"""A data set together with its graph settings, its runtime and its memory plan."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from measureprop.core.column_scales import ColumnScales, TestedColumn
from measureprop.core.dataset import Dataset, split_by_label
from measureprop.core.labels import classes_and_codes
from measureprop.core.origin import Origin
from measureprop.core.rows import LazyRows, RawRows, Rows, checked_rows, values_per_row
from measureprop.estimators.base import GRAPH_PARAMETERS, PartlyLabelledClassifier
from measureprop.estimators.labels import checked_sample_weight
from measureprop.estimators.method import Method
from measureprop.estimators.third_party import final_step
from measureprop.graph.csr import as_weights
from measureprop.graph.graph import Graph
from measureprop.graph.settings import WEIGHTED, GraphSettings
from measureprop.model_selection.copies import group_copies
from measureprop.runtime.plan import Demand, Plan, Sizes, make_plan
from measureprop.runtime.settings import Runtime, runtime_or_default
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError, Seed, setting


def plan_for(
    method: Method, graph: GraphSettings, runtime: Runtime, sizes: Sizes, n_edges: int | None = None
) -> Plan:
    """Plan a fit within the runtime's memory limit. `n_edges` is for a graph that is given."""
    searches = method.takes_graph and n_edges is None
    demand = Demand(
        n_rows=sizes.n_rows,
        n_columns=sizes.n_columns,
        n_classes=sizes.n_classes,
        n_neighbors=min(graph.n_neighbors, sizes.n_rows) if searches else 0,
        n_given_edges=n_edges or 0,
        stores_graph=searches or (method.takes_graph and graph.ordering != "none"),
        footprint=method.footprint(sizes),
        n_ranks=runtime.n_ranks,
        checkpoints=runtime.checkpoint_seconds is not None,
    )
    return make_plan(demand, runtime.memory_bytes)


def sizes_of(dataset: Dataset, n_labelled: int) -> tuple[Sizes, int | None]:
    """Return the last two arguments of `plan_for`."""
    rows, n_edges = dataset.rows, None if dataset.weights is None else dataset.weights.nnz
    return Sizes(rows.shape[0], values_per_row(rows), len(dataset.classes), n_labelled), n_edges


@dataclass(frozen=True)
class Task:
    """Everything that stays the same while methods are fitted on one set of labels after another.

    Such a set of labels is always called `y`. It holds each row's index in `dataset.classes`,
    or -1 for a row whose label the method is not given.
    """

    dataset: Dataset
    runtime: Runtime
    graph_settings: GraphSettings
    plan: Plan
    seed: Any  # an int, or on arrays any random_state
    most_labels: int  # that any fit will be given
    given_graph: Graph | None = None
    sample_weight: np.ndarray | None = None
    is_on_arrays: bool = False  # whether the caller gave X and y, and will see the fitted estimator
    _last_graph: dict[str, Graph] = field(default_factory=dict)  # shared with copies of the task

    @property
    def has_given_edges(self) -> bool:
        """Whether the edges are the user's own, and don't follow from the rows' distances."""
        graph = self.given_graph
        return self.dataset.weights is not None or (graph is not None and graph.geometry is None)

    def planned_for(self, method: Method) -> Self:
        """Return the task with a plan for another method. Raises if that exceeds the memory."""
        sizes = sizes_of(self.dataset, self.most_labels)
        return replace(self, plan=plan_for(method, self.graph_settings, self.runtime, *sizes))

    def irrelevant_columns(self, y: np.ndarray | None) -> list[TestedColumn]:
        """Return the table's columns that the graph leaves out when it is given these labels."""
        dataset = self.dataset
        if y is None or dataset.column_scales is None or dataset.weights is not None:
            return []
        return dataset.column_scales.find_irrelevant(dataset.rows, y)

    def column_scales(self, y: np.ndarray | None) -> np.ndarray | None:
        """Return how much each feature of a mixed table counts, in a fit on these labels."""
        columns = self.dataset.column_scales
        return columns.exclude(self.irrelevant_columns(y)) if columns else None

    def graph(self, y: np.ndarray | None = None, **changes: Any) -> Graph:
        """Return the graph for a fit on `y`, with these changes to its settings.

        The labels choose and weigh the columns, so `y` must hold none that will be scored.
        """
        if self.given_graph is not None:
            return self.given_graph
        settings = replace(self.graph_settings, **changes)
        scales = self.column_scales(y)
        if settings.covariance == WEIGHTED and y is not None and self.dataset.weights is None:
            columns = self.dataset.column_scales or ColumnScales.standard(self.dataset.rows)
            scales = columns.weight_by_labels(self.dataset.rows, y)
        settings = settings.resolved()
        rows = [self.dataset.fingerprint, len(self.dataset.labels), self.plan.n_parts]
        key = digest(asdict(settings), scales, rows)
        if key not in self._last_graph:
            self._last_graph.clear()
            self._last_graph[key] = self._build_graph(settings, scales)
        return self._last_graph[key]

    def _build_graph(self, settings: GraphSettings, column_scales: np.ndarray | None) -> Graph:
        dataset = self.dataset
        if settings.temporal_weight and not dataset.is_speech:
            key = setting("graph.temporal_weight")
            raise InputError(f"{key} joins consecutive frames, so it needs a speech data set.")
        where: dict[str, Any] = {
            "runtime": self.runtime,
            "cache_key": dataset.fingerprint or None,
            "n_parts": self.plan.n_parts,
        }
        if dataset.weights is not None:
            return Graph.from_weights(dataset.weights, ordering=settings.ordering, **where)
        known: dict[str, Any] = {"column_scales": column_scales, "follows": dataset.follows}
        return Graph.build(dataset.rows, **asdict(settings), **known, **where)


def rows_for(method: Method, X: Any) -> Rows:
    """A third-party pipeline may take a data frame or texts, so it gets those as they are."""
    if isinstance(X, LazyRows):
        return X
    if method.is_ours or method.takes_graph:
        return checked_rows(X)
    if isinstance(X, pd.DataFrame | pd.Series):
        return RawRows(X)
    if sp.issparse(X):
        return sp.csr_array(X)
    values = np.asarray(X)
    return values if values.ndim == 2 else RawRows(values)


def task_on_arrays(
    method: Method,
    X: Any,
    y: ArrayLike,
    *,
    seed: Seed,
    graph: Graph | None = None,
    runtime: Runtime | None = None,
    sample_weight: ArrayLike | None = None,
) -> Task:
    """Make the task of a scikit-learn style call. Its `dataset.labels` are the codes of y."""
    method.check()
    ours = final_step(method.estimator)
    ours = ours if isinstance(ours, PartlyLabelledClassifier) else None
    rows = rows_for(method, X)
    classes, labels = classes_and_codes(y, ours.unlabeled if ours else -1, rows.shape[0])
    is_precomputed = method.is_ours and getattr(ours, "affinity", None) == "precomputed"
    dataset = Dataset(
        rows=rows,
        labels=labels,
        classes=classes,
        split=split_by_label(labels),
        fingerprint="",
        origin=Origin(title="X"),
        weights=as_weights(rows, "The affinity matrix") if is_precomputed else None,
    )
    own = {name: getattr(ours, name) for name in GRAPH_PARAMETERS if hasattr(ours, name)}
    settings, n_labelled = GraphSettings(**own), int(np.sum(labels >= 0))
    runtime = runtime_or_default(runtime, ours.n_jobs if ours else None)
    if graph is None and not is_precomputed:
        dataset = group_copies(dataset, settings, runtime.threads)
    weights = None if sample_weight is None else checked_sample_weight(sample_weight, labels >= 0)
    return Task(
        dataset=dataset,
        runtime=runtime,
        graph_settings=settings,
        plan=plan_for(method, settings, runtime, *sizes_of(dataset, n_labelled)),
        seed=seed,
        most_labels=n_labelled,
        given_graph=graph,
        sample_weight=weights,
        is_on_arrays=True,
    )
