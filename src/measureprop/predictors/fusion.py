"""The predictor of self-training, which combines a network with a graph's vote."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from measureprop.core.calibration import log_votes
from measureprop.core.posterior import BLOCK_ROWS, Posterior, TablePosterior
from measureprop.core.rows import ContextRows, Index, LazyRows, Matrix, Rows, blocks_of, dense
from measureprop.predictors.formulas import Predictor
from measureprop.runtime import Runtime
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.utils.checks import InputError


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

    def logits(self, X: Rows) -> np.ndarray:
        *hidden, (weights, biases) = self.layers(self.parameters)
        logits = np.empty((X.shape[0], len(biases)), np.float32)
        for where, block in blocks_of(X):
            # In float64 for single rows and large batches to agree.
            values = self.inputs(block).astype(float)
            for layer_weights, layer_biases in hidden:
                values = np.maximum(values @ layer_weights + layer_biases, 0)
            logits[where] = values @ weights + biases
        return logits


@dataclass
class _Windows(LazyRows):
    rows: ContextRows
    window: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], self.rows.frames.shape[1] * len(self.window)

    def __getitem__(self, rows: Index) -> np.ndarray:
        return self.rows.around(rows, self.window)


def network_rows(X: Rows, window: np.ndarray | None) -> Rows:
    """Return the network's input: for speech, the frames at these offsets from each row's own."""
    if window is None:
        return X
    if not isinstance(X, ContextRows):
        raise InputError("This model was fitted on recordings, so it can label only recordings.")
    return _Windows(X, window)


@dataclass
class Fusion:
    """The network's logits, plus `graph_weight` times the logarithm of the graph's votes."""

    network: NoisyNetwork
    window: np.ndarray | None
    vote: Predictor
    graph_weight: float

    def scores(self, X: Rows, of_graph: Posterior) -> np.ndarray:
        scores = self.network.logits(network_rows(X, self.window))
        for block in row_blocks(len(scores), BLOCK_ROWS):
            scores[block] += self.graph_weight * log_votes(of_graph.log_odds(block))
        return scores

    def fused(self, X: Rows, of_graph: Posterior, classes: np.ndarray) -> Posterior:
        """Combine the two answers. The network has one for every row, so all count as reached."""
        scores = self.scores(X, of_graph)
        return TablePosterior(classes, scores, _probabilities, np.ones(len(scores), bool))

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        of_graph = self.vote.posterior(X, classes, runtime)
        with limit_threads(runtime.threads):
            return self.fused(X, of_graph, classes)


def _probabilities(scores: np.ndarray) -> np.ndarray:
    return softmax(scores.astype(float), axis=1)
