"""A perceptron that is trained on noisy inputs and soft targets, which scikit-learn's can't be."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import softmax
from sklearn.preprocessing import StandardScaler

from measureprop.core.rows import Matrix, Rows, blocks_of, dense, spread_over
from measureprop.runtime.threads import compiled

DROPOUT = 0.2
WEIGHT_DECAY = 0.02
WARM_UP_SHARE = 0.15
SCALED_ROWS = 20_000
RANDOM_POOL = 1 << 20  # Slices of a pool of random numbers are reused, as they are slow to make.


@dataclass
class NoisyNetwork:
    """Hidden layers of rectifiers. `parameters` holds each layer's weights and then its biases."""

    mean: np.ndarray
    scale: np.ndarray
    widths: np.ndarray  # of the input, the hidden layers and the output
    parameters: np.ndarray

    def layers(self, values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Split `parameters`, or an array like it, into each layer's weights and biases."""
        layers = []
        start = 0
        for n_in, n_out in pairwise(self.widths):
            both = values[start : start + (n_in + 1) * n_out].reshape(n_in + 1, n_out)
            layers.append((both[:-1], both[-1]))
            start += both.size
        return layers

    def inputs(self, block: Matrix) -> np.ndarray:
        return ((dense(block) - self.mean) / self.scale).astype(np.float32, copy=False)

    def logits(self, X: Rows, precision: DTypeLike = np.float64) -> np.ndarray:
        """Score the rows. In float32 it is quicker, but a row's result depends on its batch."""
        *hidden, (weights, biases) = self.layers(self.parameters)
        logits = np.empty((X.shape[0], len(biases)), np.float32)
        for where, block in blocks_of(X):
            values = self.inputs(block).astype(precision, copy=False)
            for layer_weights, layer_biases in hidden:
                values = np.maximum(values @ layer_weights + layer_biases, 0)
            logits[where] = values @ weights + biases
        return logits


def untrained(
    X: Rows, widths: list[int], standardize: bool, rng: np.random.Generator
) -> NoisyNetwork:
    """Make a random network whose inputs are standardised on a sample of X."""
    sample = dense(X[spread_over(X.shape[0], SCALED_ROWS)])
    scaler = StandardScaler().fit(sample.astype(float))
    if not standardize:
        scaler.scale_[:] = np.sqrt(scaler.var_.mean()) or 1.0
    precision = np.float32 if sample.dtype == np.float32 else float
    size = sum((n_in + 1) * n_out for n_in, n_out in pairwise(widths))
    mean, scale = scaler.mean_.astype(precision), scaler.scale_.astype(precision)
    network = NoisyNetwork(mean, scale, np.array(widths), np.zeros(size, np.float32))
    for weights, _ in network.layers(network.parameters):
        weights[:] = rng.normal(0, len(weights) ** -0.5, weights.shape)
    return network


@compiled
def _adam_step(
    values: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rate: float, step: int
) -> None:
    """Adam with decoupled weight decay. The tiny terms keep dead units out of slow subnormals."""
    real = np.float32
    size = real(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    shrink = real(1 - rate * WEIGHT_DECAY)
    first, second = moments[0], moments[1]
    for i in range(len(values)):
        first[i] = real(0.9) * first[i] + real(0.1) * gradient[i] + real(1e-20)
        second[i] = real(0.99) * second[i] + real(0.01) * gradient[i] * gradient[i] + real(1e-18)
        values[i] = shrink * values[i] - size * first[i] / np.sqrt(second[i])


class Trainer:
    """Trains a network in place."""

    def __init__(self, network: NoisyNetwork, noise: float, rng: np.random.Generator) -> None:
        self.network = network
        self.rng = rng
        self.noise = noise * rng.standard_normal(RANDOM_POOL, np.float32)
        self.kept = (rng.random(RANDOM_POOL) > DROPOUT) / np.float32(1 - DROPOUT)
        self.gradient = np.zeros_like(network.parameters)

    def _from(self, pool: np.ndarray, like: np.ndarray) -> np.ndarray:
        if like.size >= len(pool):
            return self.rng.choice(pool, like.shape)
        start = self.rng.integers(len(pool) - like.size)
        return pool[start : start + like.size].reshape(like.shape)

    def _set_gradient(self, block: Matrix, targets: np.ndarray) -> None:
        layers = self.network.layers(self.network.parameters)
        inputs = self.network.inputs(block)
        values = [inputs + self._from(self.noise, inputs)]
        gates = []
        for weights, biases in layers[:-1]:
            summed = values[-1] @ weights
            summed += biases
            gates.append(self._from(self.kept, summed) * (summed > 0))
            values.append(summed * gates[-1])
        weights, biases = layers[-1]
        error = (softmax(values[-1] @ weights + biases, axis=1) - targets) / len(targets)
        gradients = self.network.layers(self.gradient)
        for depth in reversed(range(len(layers))):
            of_weights, of_biases = gradients[depth]
            np.matmul(values[depth].T, error, out=of_weights)
            of_biases[:] = error.sum(axis=0)
            if depth:
                error = (error @ layers[depth][0].T) * gates[depth - 1]

    def train(
        self, batch: Callable[[], tuple[Matrix, np.ndarray]], n_steps: int, top_rate: float
    ) -> None:
        """Run one cycle of the learning rate. `batch` returns rows and their float32 targets."""
        moments = np.zeros((2, len(self.gradient)), np.float32)
        for step in range(1, n_steps + 1):
            rate = np.interp(step / n_steps, [0, WARM_UP_SHARE, 1], [0, top_rate, top_rate / 100])
            self._set_gradient(*batch())
            _adam_step(self.network.parameters, self.gradient, moments, rate, step)
