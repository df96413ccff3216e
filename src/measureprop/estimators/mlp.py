"""The supervised baseline of the 2009 paper."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from measureprop.core.rows import Matrix, MatrixLike
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.predictors import Network
from measureprop.estimators.third_party import allowing_many_classes
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import Seed, check_flag, check_number
from measureprop.utils.warnings import filter_warnings

BATCH = 200
MIN_EPOCHS = 10


def training_bytes(n_labelled: int, n_columns: int) -> int:
    """Return the size of the training set, which is held plain and scaled, in both precisions."""
    return 24 * n_labelled * n_columns


def _train(network: MLPClassifier, X: Matrix, y: np.ndarray) -> None:
    with (
        filter_warnings("ignore", ConvergenceWarning),  # Stopping early regularises the network.
        allowing_many_classes(),
        filter_warnings("error", message="Training interrupted"),  # scikit-learn swallows Ctrl-C.
    ):
        try:
            network.fit(X, y)
        except UserWarning as warning:
            if "interrupted" in str(warning):
                raise KeyboardInterrupt from None
            raise


def _on_unscaled_input(network: MLPClassifier, scaler: StandardScaler) -> Network:
    hidden, output = (layer.astype(float) for layer in network.coefs_)
    hidden_bias, output_bias = (bias.astype(float) for bias in network.intercepts_)
    hidden /= scaler.scale_[:, None]
    if scaler.with_mean:
        hidden_bias -= scaler.mean_ @ hidden
    if output.shape[1] == 1:  # one logistic output becomes two softmax ones
        output = np.hstack([np.zeros_like(output), output])
        output_bias = np.append(0, output_bias)
    return Network(hidden, hidden_bias, output, output_bias)


@dataclass(kw_only=True, eq=False, repr=False)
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
        The budget of Adam steps. Every row is seen at least 10 times; a plateau ends training.
    unlabeled, n_jobs, random_state
        As in `MeasurePropagation`.
    """

    hidden_units: int = 512
    l2: float = 1.0
    standardize: bool = True
    n_updates: int = 400
    unlabeled: object = -1
    n_jobs: int | None = None
    random_state: Seed = None

    def check_settings(self) -> None:
        super().check_settings()
        check_number("hidden_units", self.hidden_units, at_least=1, whole=True)
        check_number("l2", self.l2, at_least=0)
        check_number("n_updates", self.n_updates, at_least=1, whole=True)
        check_flag("standardize", self.standardize)

    def footprint(self, sizes: Sizes) -> Footprint:
        return Footprint(fixed=training_bytes(sizes.n_labelled, sizes.n_columns))

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Train on those rows of X, of shape (n_samples, n_features), that y has a label for."""
        self.check_settings()
        rows = self._checked_rows(X, reset=True)
        labels = self._encode(y, rows.shape[0])
        training = rows[np.flatnonzero(self.labelled_)].astype(float)
        scaler = StandardScaler(with_mean=not sp.issparse(training)).fit(training)
        if not self.standardize:
            scaler.scale_[:] = np.sqrt(scaler.var_.mean()) or 1.0
        n_batches = -(-training.shape[0] // BATCH)
        network = MLPClassifier(
            (self.hidden_units,),
            alpha=self.l2,
            batch_size=min(BATCH, training.shape[0]),
            max_iter=max(MIN_EPOCHS, self.n_updates // n_batches),
            random_state=self.random_state,
        )
        with limit_threads(self.n_jobs):
            _train(network, scaler.transform(training).astype(np.float32), labels.indices)
        self.predictor_ = _on_unscaled_input(network, scaler)
        self.n_iter_ = network.n_iter_
        return self
