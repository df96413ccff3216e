"""The supervised baseline of the 2009 paper."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from measureprop._checks import check_flag, check_number
from measureprop._threads import limit_threads
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.labels import labelled_rows
from measureprop.estimators.predictors import Network

BATCH = 200


class SupervisedMLP(PartlyLabelledClassifier):
    """An L2-regularised perceptron with one hidden layer, trained on the labelled rows alone.

    Parameters
    ----------
    hidden_units : int
    l2 : float
        scikit-learn's `alpha`.
    standardize : bool
        Scale each column to unit variance. If False, all columns share one factor.
    n_updates : int
        The budget of Adam steps; every row is seen at least 10 times, and training ends early on a plateau.
    unlabeled, n_jobs, random_state
        As in `MeasurePropagation`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    n_iter_ : int
    """

    def __init__(
        self,
        *,
        hidden_units: int = 512,
        l2: float = 1.0,
        standardize: bool = True,
        n_updates: int = 400,
        unlabeled: Any = -1,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.hidden_units, self.l2, self.standardize, self.n_updates = (
            hidden_units,
            l2,
            standardize,
            n_updates,
        )
        self.unlabeled, self.n_jobs, self.random_state = unlabeled, n_jobs, random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_number("hidden_units", self.hidden_units, at_least=1, whole=True)
        check_number("l2", self.l2, at_least=0)
        check_number("n_updates", self.n_updates, at_least=1, whole=True)
        check_flag("standardize", self.standardize)

    def _memory_needed(self, n_rows: int, n_columns: int, n_labelled: int) -> int:
        return 24 * n_labelled * n_columns  # the training set, plain and scaled, in both precisions

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the rows of X, of shape (n_samples, n_features), whose y is not the unlabelled marker."""
        self._check_settings()
        X = self._checked_rows(X, reset=True)
        labels = self._encode(y, X.shape[0])
        rows = labelled_rows(labels)
        X = X[rows].astype(float)
        scaler = StandardScaler(with_mean=not sp.issparse(X)).fit(X)
        if not self.standardize:
            scaler.scale_[:] = np.sqrt(scaler.var_.mean()) or 1.0
        epochs = max(10, self.n_updates // -(-len(rows) // BATCH))
        network = MLPClassifier(
            (self.hidden_units,),
            alpha=self.l2,
            batch_size=min(BATCH, len(rows)),
            max_iter=epochs,
            random_state=self.random_state,
        )
        with limit_threads(self.n_jobs), warnings.catch_warnings():
            warnings.simplefilter(
                "ignore", ConvergenceWarning
            )  # the budget is part of the regularisation
            warnings.filterwarnings("ignore", "The number of unique classes")
            warnings.filterwarnings("error", "Training interrupted")  # scikit-learn swallows Ctrl-C
            try:
                network.fit(scaler.transform(X).astype(np.float32), labels.indices)
            except UserWarning as warning:
                raise (KeyboardInterrupt() if "interrupted" in str(warning) else warning) from None
        hidden, output = (layer.astype(float) for layer in network.coefs_)
        hidden_bias, output_bias = (bias.astype(float) for bias in network.intercepts_)
        hidden /= scaler.scale_[:, None]
        if scaler.with_mean:
            hidden_bias -= scaler.mean_ @ hidden
        if len(self.classes_) == 2:  # one logistic output becomes two softmax ones
            output, output_bias = np.hstack([0 * output, output]), np.append(0, output_bias)
        self._predictor, self.n_iter_ = (
            Network(hidden, hidden_bias, output, output_bias),
            network.n_iter_,
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's distribution, of shape (n_queries, n_classes)."""
        scores = self._scores(X)
        return self._predictor.probabilities(scores)
