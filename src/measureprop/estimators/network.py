"""A multilayer perceptron, and its training on noisy inputs and soft targets.

scikit-learn's `MLPClassifier` supports neither, so `Trainer` does its own backpropagation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import scipy.sparse as sp
import sklearn
from numpy.typing import DTypeLike
from scipy.special import softmax

from measureprop.core.rows import Matrix, Rows, iter_blocks, sample_evenly, to_dense
from measureprop.estimators.predictors import LazyPredictor
from measureprop.runtime.threads import compiled

DROPOUT = 0.2
WEIGHT_DECAY = 0.02
WARM_UP_SHARE = 0.15  # The learning rate rises during this share of the steps, and then falls.
MAX_SCALER_ROWS = 20_000  # The inputs' means and scales are estimated from at most this many rows.
# Drawing random numbers is slow, so the noise and the dropout masks are slices of pools this long.
POOL_SIZE = 1 << 20
Layer = tuple[np.ndarray, np.ndarray]  # weights of shape (n_inputs, n_outputs), and biases


def fit_scaler(X: Matrix, standardize: bool) -> "sklearn.preprocessing.StandardScaler":
    """Fit a scale for each column or, unless `standardize`, one scale for all columns."""
    scaler = sklearn.preprocessing.StandardScaler(with_mean=not sp.issparse(X)).fit(X)
    if not standardize:
        scaler.scale_[:] = np.sqrt(scaler.var_.mean()) or 1.0
    return scaler


@dataclass
class Network(LazyPredictor):
    """A perceptron with ReLU hidden layers and a softmax output."""

    widths: np.ndarray  # of the input, the hidden layers and the output
    parameters: np.ndarray  # each layer's weights and then its biases, flattened
    # These standardise the inputs. They are None if the first layer's weights include the scaling.
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None

    @classmethod
    def from_layers(cls, layers: list[Layer]) -> Self:
        """Make a network whose first layer takes the rows as they are."""
        widths = np.array([len(layers[0][0]), *(len(biases) for _, biases in layers)])
        return cls(widths, np.concatenate([part.ravel() for layer in layers for part in layer]))

    @classmethod
    def initialize(
        cls, X: Rows, widths: list[int], standardize: bool, rng: np.random.Generator
    ) -> Self:
        """Make a network with random weights, whose input scaling is fitted on a sample of X."""
        sample = to_dense(X[sample_evenly(X.shape[0], MAX_SCALER_ROWS)])
        scaler = fit_scaler(sample.astype(float), standardize)
        dtype = np.float32 if sample.dtype == np.float32 else float
        size = sum((n_in + 1) * n_out for n_in, n_out in pairwise(widths))
        mean, scale = scaler.mean_.astype(dtype), scaler.scale_.astype(dtype)
        network = cls(np.array(widths), np.zeros(size, np.float32), mean, scale)
        for weights, _ in network.split_layers(network.parameters):
            weights[:] = rng.normal(0, len(weights) ** -0.5, weights.shape)
        return network

    def split_layers(self, values: np.ndarray) -> list[Layer]:
        """Return views of each layer's part of `parameters`, or of an array of the same size."""
        layers = []
        start = 0
        for n_in, n_out in pairwise(self.widths):
            layer = values[start : start + (n_in + 1) * n_out].reshape(n_in + 1, n_out)
            layers.append((layer[:-1], layer[-1]))
            start += layer.size
        return layers

    def select_outputs(self, outputs: np.ndarray) -> Self:
        """Return a copy with these output units. An index of -1 gives the mean of all units."""
        *hidden_layers, output_layer = self.split_layers(self.parameters)
        weights, biases = (
            np.where(outputs < 0, part.mean(axis=-1, keepdims=True), part[..., outputs])
            for part in output_layer
        )
        network = self.from_layers([*hidden_layers, (weights, biases)])
        return replace(network, mean=self.mean, scale=self.scale)

    def scale_inputs(self, block: Matrix, dtype: DTypeLike = np.float32) -> Matrix:
        """Return the first layer's input. Scaled inputs are rounded to float32, as in training."""
        if self.mean is None:
            return block
        scaled = (to_dense(block) - self.mean) / self.scale
        return scaled.astype(np.float32, copy=False).astype(dtype, copy=False)

    def scores(self, X: Rows, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Return the logits. float32 is faster, but a row's result then depends on its batch."""
        *hidden_layers, (output_weights, output_biases) = self.split_layers(self.parameters)
        logits = np.empty((X.shape[0], len(output_biases)), self.parameters.dtype)
        for where, block in iter_blocks(X):
            values = self.scale_inputs(block, dtype)
            for weights, biases in hidden_layers:
                values = np.maximum(values @ weights + biases, 0)
            logits[where] = values @ output_weights + output_biases
        return logits

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores.astype(float, copy=False), axis=1)


@compiled
def _adam_step(
    values: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rate: float, step: int
) -> None:
    """Take a step of AdamW. The tiny terms keep dead units' moments from becoming subnormal."""
    real = np.float32
    size = real(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    shrink = real(1 - rate * WEIGHT_DECAY)
    first, second = moments[0], moments[1]
    for i in range(len(values)):
        first[i] = real(0.9) * first[i] + real(0.1) * gradient[i] + real(1e-20)
        second[i] = real(0.99) * second[i] + real(0.01) * gradient[i] * gradient[i] + real(1e-18)
        values[i] = shrink * values[i] - size * first[i] / np.sqrt(second[i])


class Trainer:
    """Trains a network in place, with dropout and with Gaussian noise added to its inputs."""

    def __init__(self, network: Network, noise: float, rng: np.random.Generator) -> None:
        self.network = network
        self.rng = rng
        self.noise_pool = noise * rng.standard_normal(POOL_SIZE, np.float32)
        self.dropout_pool = (rng.random(POOL_SIZE) > DROPOUT) / np.float32(1 - DROPOUT)
        self.gradient = np.zeros_like(network.parameters)

    def _draw(self, pool: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Return random values from a pool, in the shape of `like`."""
        if like.size >= len(pool):
            return self.rng.choice(pool, like.shape)
        start = self.rng.integers(len(pool) - like.size)
        return pool[start : start + like.size].reshape(like.shape)

    def backpropagate(self, block: Matrix, targets: np.ndarray) -> None:
        """Set `gradient` to that of the batch's mean cross-entropy."""
        layers = self.network.split_layers(self.network.parameters)
        inputs = self.network.scale_inputs(block)
        activations = [inputs + self._draw(self.noise_pool, inputs)]
        masks = []  # Each combines a layer's dropout with the derivative of its ReLU.
        for weights, biases in layers[:-1]:
            summed = activations[-1] @ weights
            summed += biases
            masks.append(self._draw(self.dropout_pool, summed) * (summed > 0))
            activations.append(summed * masks[-1])
        weights, biases = layers[-1]
        error = (softmax(activations[-1] @ weights + biases, axis=1) - targets) / len(targets)
        gradients = self.network.split_layers(self.gradient)
        for depth in reversed(range(len(layers))):
            weight_gradient, bias_gradient = gradients[depth]
            np.matmul(activations[depth].T, error, out=weight_gradient)
            bias_gradient[:] = error.sum(axis=0)
            if depth:
                error = (error @ layers[depth][0].T) * masks[depth - 1]

    def train(
        self, draw_batch: Callable[[], tuple[Matrix, np.ndarray]], n_steps: int, max_rate: float
    ) -> None:
        """Train for one cycle of the learning rate. A batch is rows and their float32 targets."""
        moments = np.zeros((2, len(self.gradient)), np.float32)
        for step in range(1, n_steps + 1):
            rate = np.interp(step / n_steps, [0, WARM_UP_SHARE, 1], [0, max_rate, max_rate / 100])
            self.backpropagate(*draw_batch())
            _adam_step(self.network.parameters, self.gradient, moments, rate, step)
