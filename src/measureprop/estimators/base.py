"""What all the estimators share: input checks, the graph, prediction and scoring."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, validate_data

from measureprop._checks import InputError, UnreachedWarning, warn
from measureprop._rows import LazyRows, Rows
from measureprop._threads import limit_threads, thread_count
from measureprop.estimators.labels import encode_labels, split_labels
from measureprop.estimators.predictors import Predictor
from measureprop.graph.graph import Graph, GraphSettings


class PartlyLabelledClassifier(ClassifierMixin, BaseEstimator):
    unlabeled: Any
    n_jobs: int | None
    classes_: np.ndarray
    _predictor: Predictor

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def _check_settings(self) -> None:
        thread_count(self.n_jobs)

    def _memory_needed(self, n_rows: int, n_columns: int, n_labelled: int) -> int:
        """Bytes that `fit` can't move to disk, for a run's estimate."""
        return 0

    def _checked_rows(self, X: Any, *, reset: bool) -> Rows:
        if isinstance(X, LazyRows):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        X = sp.csr_array(X) if sp.issparse(X) else X
        values = X.data if sp.issparse(X) else X
        if (
            values.dtype.kind == "f"
            and values.size
            and not np.isfinite([values.min(), values.max()]).all()
        ):
            entries = sp.coo_array(X)
            first = np.flatnonzero(~np.isfinite(entries.data))[0]
            raise InputError(
                f"X contains NaN or infinity, first at row {entries.row[first]}, column {entries.col[first]}. "
                "Impute or drop such values."
            )
        return X

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = self._checked_rows(X, reset=False)
        with limit_threads(self.n_jobs) as n_threads:
            return self._predictor.scores(X, n_threads)

    def _training_probabilities(self, X: Rows, rows: Any) -> np.ndarray:
        """The distributions of some of the rows X that `fit` was given."""
        return self._predictor.probabilities(self._scores(X[rows]))

    def _encode(self, y: Any, n_rows: int, soft_labels: Any = None) -> sp.csr_array:
        self.classes_, labels = encode_labels(y, self.unlabeled, n_rows, soft_labels)
        self.__dict__.pop("_predictor", None)  # it belongs to the old classes
        self._labelled = np.diff(labels.indptr) > 0
        return labels

    def predict(self, X: Any) -> np.ndarray:
        """The class of each new row, of shape (n_queries,). For the rows of `fit`, see `transduction_`."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy over the labelled rows; unlabelled ones are left out."""
        predicted = self.predict(X)
        labelled, labels = split_labels(y, self.unlabeled, len(predicted))
        if not len(labels):
            raise InputError("There are no labelled rows to score.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(accuracy_score(labels, predicted[labelled], sample_weight=weights))


class GraphClassifier(PartlyLabelledClassifier):
    n_neighbors: int
    metric: str
    covariance: str
    bandwidth: float | str
    random_state: Any
    unreached_: np.ndarray

    def _graph_settings(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in ("n_neighbors", "metric", "covariance", "bandwidth")
        }

    def _check_settings(self) -> None:
        super()._check_settings()
        GraphSettings(**self._graph_settings())

    def _graph_for(self, X: Rows, graph: Graph | None) -> Graph:
        if graph is None:
            return Graph.build(
                X, **self._graph_settings(), n_jobs=self.n_jobs, random_state=self.random_state
            )
        if not isinstance(graph, Graph):
            raise InputError(
                f"graph must be a Graph, not {type(graph).__name__}; see Graph.from_weights."
            )
        expected = graph._geometry.rows.shape if graph._geometry else (graph.n_nodes, X.shape[1])
        if tuple(X.shape) != tuple(expected):
            raise InputError(
                f"The graph was built for rows of shape {expected}, but X has the shape {X.shape}."
            )
        return graph

    def _warn_of_unreached(self) -> None:
        if count := int(self.unreached_.sum()):
            warn(
                f"{count} of {len(self.unreached_)} points were reached by no label; unreached_ marks them. "
                "Label some of them or raise n_neighbors.",
                UnreachedWarning,
            )
