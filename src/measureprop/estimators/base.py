"""What all the estimators share: input checks, the graph, prediction and scoring."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from measureprop.core.column_scales import ColumnScales
from measureprop.core.labels import split_labels
from measureprop.core.posterior import Posterior
from measureprop.core.proportions import checked_proportions, warn_unless_kept
from measureprop.core.rows import (
    LazyRows,
    MatrixLike,
    Rows,
    check_finite,
    refuse_damaged,
    values_per_row,
)
from measureprop.estimators.labels import (
    check_class_weight,
    class_codes,
    encode_labels,
    weigh_labels,
)
from measureprop.estimators.predictors import Predictor
from measureprop.graph.graph import Graph
from measureprop.graph.settings import WEIGHTED, GraphSettings
from measureprop.propagation.problem import is_labelled
from measureprop.runtime.plan import Demand, Footprint, Plan, Sizes, make_plan
from measureprop.runtime.settings import Runtime, runtime_or_default
from measureprop.runtime.threads import thread_count
from measureprop.utils.checks import InputError, Seed, UnreachedWarning, warn

GRAPH_PARAMETERS = ("n_neighbors", "metric", "covariance", "bandwidth", "one_sided")


class PartlyLabelledClassifier(ClassifierMixin, BaseEstimator):
    """The base of our estimators. `check_settings`, `footprint` and `predictor_` are internal."""

    runs_on_ranks: ClassVar[bool] = False  # whether MPI ranks can share its fit

    unlabeled: object
    n_jobs: int | None
    classes_: np.ndarray
    labelled_: np.ndarray
    predictor_: Predictor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def check_settings(self) -> None:
        """Raise `InputError` for a parameter that `fit` would refuse."""
        thread_count(self.n_jobs)

    def footprint(self, sizes: Sizes) -> Footprint:
        """Estimate the memory of a fit. Raises `InputError` if the method refuses this size."""
        return Footprint()

    def _checked_rows(self, X: MatrixLike, *, reset: bool) -> Rows:
        if isinstance(X, LazyRows):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        refuse_damaged(X, "X")
        rows = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        if sp.issparse(rows):
            rows = sp.csr_array(rows)
        check_finite(rows)
        return rows

    def _encode(
        self, y: ArrayLike, n_rows: int, soft_labels: MatrixLike | None = None
    ) -> sp.csr_array:
        self.classes_, labels = encode_labels(y, self.unlabeled, n_rows, soft_labels)
        self.labelled_ = is_labelled(labels)
        for name in ("predictor_", "posterior_"):  # they belong to the old classes
            self.__dict__.pop(name, None)
        return labels

    def predict_posterior(self, X: MatrixLike, *, runtime: Runtime | None = None) -> Posterior:
        """Return the classes, scores and probabilities of new rows, as a `Posterior`.

        With a `runtime`, scores beyond its memory limit go to disk, and the rows' neighbours are
        cached if the graph was.
        """
        check_is_fitted(self)
        rows = self._checked_rows(X, reset=False)
        runtime = runtime_or_default(runtime, self.n_jobs)
        return self.predictor_.posterior(rows, self.classes_, runtime)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the class of each new row. For the rows of `fit`, see `transduction_`."""
        return self.predict_posterior(X).labels

    @available_if(lambda self: not hasattr(self, "decision_function"))
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return each new row's distribution, of shape (n_queries, n_classes)."""
        return self.predict_posterior(X).probabilities()

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on the labelled rows, leaving out the unlabelled ones."""
        predicted = self.predict(X)
        labelled, labels = split_labels(y, self.unlabeled, len(predicted))
        if not len(labels):
            raise InputError("There are no labelled rows to score.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(accuracy_score(labels, predicted[labelled], sample_weight=weights))


@dataclass(kw_only=True, eq=False, repr=False)
class GraphClassifier(PartlyLabelledClassifier):
    """A classifier that is fitted on a graph, and so has an answer for each training row."""

    n_neighbors: int = 10
    metric: str = "euclidean"
    covariance: str = "none"
    bandwidth: float | str = "local"
    one_sided: float = 0.2
    unlabeled: object = -1
    n_jobs: int | None = None
    random_state: Seed = None

    graph_: Graph = field(init=False)
    posterior_: Posterior = field(init=False)
    class_proportions_: Any = field(init=False)
    class_weight: Any = field(default=None, init=False)  # Some subclasses make these parameters.
    class_proportions: Any = field(default=None, init=False)

    def _graph_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in GRAPH_PARAMETERS}

    def check_settings(self) -> None:
        super().check_settings()
        GraphSettings(**self._graph_settings())
        check_class_weight(self.class_weight)

    def _class_weight(self) -> Any:
        return self.class_weight

    def _weigh(
        self, labels: sp.csr_array, sample_weight: ArrayLike | None
    ) -> tuple[sp.csr_array, np.ndarray | None]:
        labels, weights = weigh_labels(labels, self.classes_, self._class_weight(), sample_weight)
        self.labelled_ = is_labelled(labels)
        self.class_proportions_ = self._proportions_for(labels)
        return labels, weights

    def _proportions_for(self, labels: sp.csr_array) -> np.ndarray | None:
        """The shares of the rows that the classes must get, if any."""
        return checked_proportions(self.class_proportions, self.classes_, labels.sum(axis=0))

    def _check_graph(self, X: Rows, graph: Graph | None) -> None:
        if graph is None:
            return
        if not isinstance(graph, Graph):
            raise InputError(
                f"graph must be a Graph, not {type(graph).__name__}; see Graph.from_weights."
            )
        expected = graph.geometry.rows.shape if graph.geometry else (graph.n_nodes, X.shape[1])
        if tuple(X.shape) != tuple(expected):
            raise InputError(
                f"The graph was built for rows of shape {expected}, but X has the shape {X.shape}."
            )

    def _plan(self, X: Rows, runtime: Runtime, *, given_weights: bool) -> Plan:
        """Plan the method's own memory. `Graph.build` plans the neighbour search."""
        sizes = Sizes(X.shape[0], values_per_row(X), len(self.classes_), int(self.labelled_.sum()))
        demand = Demand(
            n_rows=X.shape[0],
            n_classes=len(self.classes_),
            n_neighbors=0 if given_weights else 1,
            footprint=self.footprint(sizes),
            n_ranks=runtime.n_ranks,
        )
        return make_plan(demand, runtime.memory_bytes)

    def _build_graph(
        self, X: Rows, labels: sp.csr_array, runtime: Runtime, n_parts: int | None = None
    ) -> Graph:
        settings: dict[str, Any] = self._graph_settings() | {"random_state": self.random_state}
        if self.covariance == WEIGHTED:
            scales = ColumnScales.standard(X).weight_by_labels(X, class_codes(labels))
            settings |= {"covariance": "diagonal", "column_scales": scales}
        return Graph.build(X, **settings, runtime=runtime, n_parts=n_parts)

    def _set_answers(self, posterior: Posterior, predictor: Predictor) -> None:
        self.posterior_ = posterior
        self.predictor_ = predictor
        self.transduction_ = posterior.labels
        self.unreached_ = ~posterior.reached
        if self.class_proportions is not None:
            warn_unless_kept(posterior.best(posterior.reached), self.class_proportions_)
        if self.unreached_.any():
            warn(
                f"{self.unreached_.sum()} of {len(posterior)} points were reached by no label; "
                "unreached_ marks them. Label some of them or raise n_neighbors.",
                UnreachedWarning,
            )
