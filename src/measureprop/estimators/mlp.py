"""The supervised baseline of the 2009 paper."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import sklearn
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from measureprop.core.rows import Matrix, MatrixLike
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.network import Network, fit_scaler
from measureprop.estimators.third_party import allowing_many_classes
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import Seed, check_flag, check_number
from measureprop.utils.warnings import filter_warnings

BATCH_SIZE = 200
MIN_EPOCHS = 10  # however many rows there are, and so however many updates that takes


def estimate_training_bytes(n_labelled: int, n_columns: int) -> int:
    """Estimate the memory of the training set, which is held raw and scaled, in both precisions."""
    return 24 * n_labelled * n_columns


def _train(network: "sklearn.neural_network.MLPClassifier", X: Matrix, y: np.ndarray) -> None:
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


def _convert(
    network: "sklearn.neural_network.MLPClassifier", scaler: "sklearn.preprocessing.StandardScaler"
) -> Network:
    """Fold the scaling into the first layer, so that sparse rows can stay sparse."""
    hidden, output = (layer.astype(float) for layer in network.coefs_)
    hidden_bias, output_bias = (bias.astype(float) for bias in network.intercepts_)
    hidden /= scaler.scale_[:, None]
    if scaler.with_mean:
        hidden_bias -= scaler.mean_ @ hidden
    if output.shape[1] == 1:  # One logistic output becomes two softmax outputs.
        output = np.hstack([np.zeros_like(output), output])
        output_bias = np.append(0, output_bias)
    return Network.from_layers([(hidden, hidden_bias), (output, output_bias)])


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedMLP(PartlyLabelledClassifier):
    """An L2-regularised perceptron with one hidden layer, trained on the labelled rows alone.

    Parameters
    ----------
    hidden_units : int
        The width of the hidden layer.
    l2 : float
        The weight of the L2 penalty, which scikit-learn calls `alpha`.
    standardize : bool
        Scale each column to unit variance. If False, all columns share one factor.
    n_updates : int
        The number of Adam steps, which is raised if it allows fewer than 10 passes over the rows.
        Training ends earlier if the loss stops falling.
    unlabeled, n_jobs, random_state
        As in `MeasurePropagation`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, truth = load_iris(return_X_y=True)
    >>> y = truth.copy()
    >>> y[1::2] = -1
    >>> SupervisedMLP(hidden_units=32, random_state=0).fit(X, y).score(X, truth) > 0.8
    True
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
        return Footprint(fixed=estimate_training_bytes(sizes.n_labelled, sizes.n_columns))

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Train on the labelled rows of X, which has the shape (n_samples, n_features)."""
        self.check_settings()
        rows = self._validate_rows(X, reset=True)
        labels = self._encode_labels(y, rows.shape[0])
        training = rows[np.flatnonzero(self.labelled_)].astype(float)
        scaler = fit_scaler(training, self.standardize)
        n_batches = -(-training.shape[0] // BATCH_SIZE)
        network = sklearn.neural_network.MLPClassifier(
            (self.hidden_units,),
            alpha=self.l2,
            batch_size=min(BATCH_SIZE, training.shape[0]),
            max_iter=max(MIN_EPOCHS, self.n_updates // n_batches),
            random_state=self.random_state,
        )
        with limit_threads(self.n_jobs):
            _train(network, scaler.transform(training).astype(np.float32), labels.indices)
        self.predictor_ = _convert(network, scaler)
        self.n_iter_ = network.n_iter_
        return self
