"""The contract of our estimators, and the input checks, graph and prediction that they share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from measureprop.core.column_scales import ColumnScales
from measureprop.core.labels import encode_training_labels, split_labels
from measureprop.core.posterior import Posterior
from measureprop.core.proportions import check_proportions, warn_if_proportions_missed
from measureprop.core.rows import (
    LazyRows,
    MatrixLike,
    RawRows,
    Rows,
    check_finite,
    check_well_formed,
    values_per_row,
)
from measureprop.estimators.labels import (
    check_class_weight,
    encode_distributions,
    find_likeliest_classes,
    weigh_labels,
)
from measureprop.estimators.predictors import Predictor
from measureprop.graph.graph import Graph
from measureprop.graph.settings import AUTO, GRAPH_PARAMETERS, WEIGHTED, GraphSettings
from measureprop.propagation.problem import is_labelled
from measureprop.runtime.plan import Demand, Footprint, Plan, Sizes, make_plan
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.runtime.threads import thread_count
from measureprop.utils.checks import InputError, Seed, UnreachedWarning, warn
from measureprop.utils.text import join_names


def wrap_raw_rows(X: Any) -> Rows:
    """Make X indexable by row numbers, without converting a data frame or texts to numbers."""
    if isinstance(X, LazyRows):
        return X
    if isinstance(X, pd.DataFrame | pd.Series):
        return RawRows(X)
    if sp.issparse(X):
        return sp.csr_array(X)
    values = np.asarray(X)
    return values if values.ndim == 2 else RawRows(values)


def _check_graph(X: Rows, graph: Graph) -> None:
    if not isinstance(graph, Graph):
        raise InputError(
            f"graph must be a Graph, not {type(graph).__name__}; see Graph.from_weights."
        )
    expected = graph.geometry.rows.shape if graph.geometry else (graph.n_nodes, X.shape[1])
    if tuple(X.shape) != tuple(expected):
        raise InputError(
            f"The graph was built for rows of shape {expected}, but X has the shape {X.shape}."
        )


class PartlyLabelledClassifier(ClassifierMixin, BaseEstimator):
    """The base of our estimators, and the only interface that model selection relies on.

    A subclass implements `fit(X, y)`. Where its signature has them, `fit` is also given `graph`,
    `runtime`, `sample_weight`, `groups`, `follows` and `callback`. It sets `classes_`, `posterior_`
    for the rows of X, and `predictor_` for new rows. The properties tell a caller what it needs to
    know before the fit. `Method` gives this interface to any other classifier.
    """

    runs_on_ranks: ClassVar[bool] = False  # whether MPI ranks can share its fit

    unlabeled: object
    n_jobs: int | None
    classes_: np.ndarray
    labelled_: np.ndarray
    posterior_: Posterior
    predictor_: Predictor
    _coded_classes: np.ndarray | None = None  # set by `taking_codes`

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    @property
    def takes_graph(self) -> bool:
        return has_fit_parameter(self, "graph")

    @property
    def takes_raw_rows(self) -> bool:
        """Whether X may be a data frame or texts, which the estimator encodes itself."""
        return False

    @property
    def needs_features(self) -> bool:
        """Whether it can't be fitted on the edges of a given graph alone."""
        return True

    @property
    def uses_unlabelled_rows(self) -> bool:
        return self.takes_graph

    @property
    def gives_probabilities(self) -> bool:
        return True

    @property
    def supports_warm_start(self) -> bool:
        """Whether a fit can start from the result of a fit with other parameters."""
        return False

    @property
    def main_estimator(self) -> "PartlyLabelledClassifier":
        """The estimator itself or, for a blend, its member with the largest weight."""
        return self

    def start_from(self, fitted: Self) -> Self:
        """Return an estimator with these parameters, whose next fit continues from `fitted`."""
        return fitted.set_params(**self.get_params(deep=False) | {"warm_start": True})

    def keep_for_refit(self) -> Self | None:
        """Return a light copy that warm-starts a refit on the same rows with more labels, or None.

        The refit inherits what this fit learnt, so it must not be scored on this fit's labels.
        """
        return None

    def get_graph_params(self) -> dict[str, Any]:
        """Return the parameters of the graph that have a value other than "auto"."""
        values = {name: getattr(self, name, AUTO) for name in GRAPH_PARAMETERS}
        return {name: value for name, value in values.items() if value != AUTO}

    def set_graph_params(self, **settings: Any) -> Self:
        """Set parameters of the graph. An estimator that has no such parameters ignores them."""
        if unknown := [name for name in settings if name not in GRAPH_PARAMETERS]:
            known = join_names([*GRAPH_PARAMETERS])
            raise InputError(f"The graph has no setting {unknown[0]!r}; it has {known}.")
        return self.set_params(**{k: v for k, v in settings.items() if hasattr(self, k)})

    def fill_graph_params(self, defaults: Mapping[str, Any]) -> Self:
        """Set those parameters of the graph that are "auto" to these defaults."""
        return self.set_graph_params(**{**defaults, **self.get_graph_params()})

    def resolve_graph_settings(self, defaults: Mapping[str, Any] | None = None) -> GraphSettings:
        """Return the graph's settings, with `defaults` or else `Graph.build`'s for "auto"."""
        return GraphSettings(**{**(defaults or {}), **self.get_graph_params()})

    def check_settings(self) -> None:
        """Raise `InputError` for a parameter that `fit` would refuse."""
        thread_count(self.n_jobs)

    def footprint(self, sizes: Sizes) -> Footprint:
        """Estimate the memory of a fit. Raises `InputError` if the method refuses this size."""
        return Footprint()

    def _validate_rows(self, X: MatrixLike, *, reset: bool) -> Rows:
        if isinstance(X, LazyRows) or self.takes_raw_rows:
            return wrap_raw_rows(validate_data(self, X, reset=reset, skip_check_array=True))
        check_well_formed(X, "X")
        rows = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        if sp.issparse(rows):
            rows = sp.csr_array(rows)
        check_finite(rows)
        return rows

    @contextmanager
    def taking_codes(self, classes: np.ndarray) -> Iterator[None]:
        """Within this block, the y of a fit holds each row's index in `classes`, or -1.

        `classes_` still gets the names. An array with a name for each row of a large corpus would
        take gigabytes.
        """
        self._coded_classes = classes
        try:
            yield
        finally:
            del self._coded_classes

    def _encode_labels(
        self, y: ArrayLike, n_rows: int, soft_labels: MatrixLike | None = None
    ) -> sp.csr_array:
        """Set `classes_` and `labelled_`, and return each row's distribution over the classes."""
        classes, codes = encode_training_labels(y, self.unlabeled, n_rows, self._coded_classes)
        self.classes_, labels = classes, encode_distributions(codes, len(classes), soft_labels)
        self.labelled_ = is_labelled(labels)
        for name in ("predictor_", "posterior_", "transduction_", "label_distributions_"):
            self.__dict__.pop(name, None)  # It is from an earlier fit.
        return labels

    @cached_property
    def transduction_(self) -> np.ndarray:
        """Each training row's class. The array is formed when it is first read."""
        return self.posterior_.labels

    @property
    def label_distributions_(self) -> np.ndarray:
        """Each training row's distribution, of shape (n_samples, n_classes)."""
        return self.posterior_.probabilities()

    def predict_posterior(self, X: MatrixLike, *, runtime: Runtime | None = None) -> Posterior:
        """Return the classes, scores and probabilities of new rows, as a `Posterior`.

        With a `runtime`, scores beyond its memory limit go to disk, and the rows' neighbours are
        cached if the graph was.
        """
        check_is_fitted(self)
        rows = self._validate_rows(X, reset=False)
        runtime = resolve_runtime(runtime, self.n_jobs)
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
        return float(
            sklearn.metrics.accuracy_score(labels, predicted[labelled], sample_weight=weights)
        )


@dataclass(kw_only=True, eq=False, repr=False)
class GraphClassifier(PartlyLabelledClassifier):
    """A classifier that is fitted on a graph, and so has an answer for each training row."""

    _class_weight_rules: ClassVar[tuple[str, ...]] = ("balanced",)  # valid values of class_weight

    n_neighbors: int | str = AUTO
    metric: str = AUTO
    covariance: str = AUTO
    bandwidth: float | str = AUTO
    one_sided: float | str = AUTO
    search: str = AUTO
    ordering: str = AUTO
    temporal_weight: float | str = AUTO
    graph_function: Any = AUTO
    discriminant_axes: int | str = AUTO
    unlabeled: object = -1
    n_jobs: int | None = None
    random_state: Seed = None

    graph_: Graph = field(init=False)
    class_proportions_: Any = field(init=False)
    class_weight: Any = field(default=None, init=False)  # Some subclasses make these parameters.
    class_proportions: Any = field(default=None, init=False)

    @property
    def uses_unlabelled_rows(self) -> bool:
        return True

    def check_settings(self) -> None:
        super().check_settings()
        self.resolve_graph_settings()
        check_class_weight(self.class_weight, self._class_weight_rules)

    def _get_label_class_weight(self) -> Any:
        """Return the part of `class_weight` that is applied by weighting the labels."""
        return self.class_weight

    def _apply_weights(
        self, labels: sp.csr_array, sample_weight: ArrayLike | None
    ) -> tuple[sp.csr_array, np.ndarray | None]:
        """Return the labels whose weight is above 0, and each row's weight if any were given.

        It also sets `labelled_` and `class_proportions_`, which depend on the labels that remain.
        """
        class_weight = self._get_label_class_weight()
        labels, weights = weigh_labels(labels, self.classes_, class_weight, sample_weight)
        self.labelled_ = is_labelled(labels)
        self.class_proportions_ = self._resolve_proportions(labels)
        return labels, weights

    def _resolve_proportions(self, labels: sp.csr_array) -> np.ndarray | None:
        """Return the share of the rows that each class must get, if such shares are imposed."""
        return check_proportions(self.class_proportions, self.classes_, labels.sum(axis=0))

    def _validate_inputs(
        self,
        X: MatrixLike,
        y: ArrayLike,
        graph: Graph | None,
        sample_weight: ArrayLike | None = None,
        soft_labels: MatrixLike | None = None,
    ) -> tuple[Rows, sp.csr_array, np.ndarray | None]:
        """Check the parameters and the arguments of `fit`. Return the rows, labels and weights."""
        self.check_settings()
        rows = self._validate_rows(X, reset=True)
        labels = self._encode_labels(y, rows.shape[0], soft_labels)
        labels, weights = self._apply_weights(labels, sample_weight)
        if graph is not None:
            _check_graph(rows, graph)
        return rows, labels, weights

    def _plan_memory(self, X: Rows, runtime: Runtime, *, given_weights: bool) -> Plan:
        """Plan the method's memory, or raise if it is too much. The graph is planned apart."""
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
        settings = asdict(self.resolve_graph_settings().without_label_weights())
        settings["random_state"] = self.random_state
        if self.resolve_graph_settings().depends_on_labels:
            codes = settings["labels"] = find_likeliest_classes(labels)
        if self.covariance == WEIGHTED:
            settings["column_scales"] = ColumnScales.standard(X).weight_by_labels(X, codes)
        return Graph.build(X, **settings, runtime=runtime, n_parts=n_parts)

    def _set_results(self, posterior: Posterior, predictor: Predictor) -> None:
        """Store the results of a fit, and warn of unreached rows and of missed proportions."""
        self.posterior_ = posterior
        self.predictor_ = predictor
        self.unreached_ = ~posterior.reached
        if self.class_proportions is not None:
            warn_if_proportions_missed(posterior.best(posterior.reached), self.class_proportions_)
        if self.unreached_.any():
            warn(
                f"{self.unreached_.sum()} of {len(posterior)} points were reached by no label; "
                "unreached_ marks them. Label some of them or raise n_neighbors.",
                UnreachedWarning,
            )
