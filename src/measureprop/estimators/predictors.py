"""The part of a fitted estimator that labels new rows. These are also what a saved model holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from measureprop._rows import BLOCK_VALUES, Rows, blocks_of, dense
from measureprop._threads import row_blocks
from measureprop.deformed.kernel import gaussian
from measureprop.graph.csr import as_weights
from measureprop.graph.graph import Graph
from measureprop.graph.space import Space
from measureprop.propagation.cpu.layout import Layout
from measureprop.propagation.problem import floored
from measureprop.propagation.solution import Readout


class Predictor(Protocol):
    def scores(self, X: Rows, n_threads: int) -> np.ndarray:
        """(rows, classes); the largest wins."""

    def probabilities(self, scores: np.ndarray) -> np.ndarray: ...


@dataclass
class Network:
    """A perceptron with one hidden layer of rectifiers, the input scaling folded into its weights."""

    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray

    def scores(self, X: Rows, n_threads: int) -> np.ndarray:
        hidden = (
            np.maximum(block @ self.hidden_weights + self.hidden_bias, 0)
            for _, block in blocks_of(X)
        )
        return np.concatenate([layer @ self.output_weights + self.output_bias for layer in hidden])

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores, axis=1)


@dataclass
class ClassifierPrior:
    """A fitted classifier's probabilities over all our classes, though it may have seen only `columns`."""

    classifier: Any
    columns: np.ndarray
    n_classes: int

    def __call__(self, X: Rows) -> np.ndarray:
        probabilities = np.zeros((X.shape[0], self.n_classes))
        for where, block in blocks_of(X):
            if isinstance(self.classifier, Network):
                probabilities[where, self.columns] = softmax(
                    self.classifier.scores(block, 1), axis=1
                )
            else:
                probabilities[where, self.columns] = self.classifier.predict_proba(block)
        return floored(probabilities)


@dataclass
class NeighborVote:
    """Nadaraya-Watson induction: the mean of the nearest nodes' solutions, weighted by similarity."""

    graph: Graph
    rows: np.ndarray
    layout: Layout
    readout: Readout
    n_neighbors: int
    precomputed: bool
    prior: ClassifierPrior | None = None
    prior_share: float = 0.0

    def _votes(self, X: Rows, n_threads: int) -> sp.csr_array:
        if self.precomputed:
            return as_weights(X, "The affinity matrix").astype(float)
        indices, distances = self.graph._attach(X, self.n_neighbors, n_threads)
        assert self.graph._geometry is not None
        exponents = self.graph._geometry.similarity.exponents(distances)
        weights = np.exp(exponents - exponents.max(axis=1, keepdims=True))
        indptr = np.arange(len(indices) + 1) * indices.shape[1]
        return sp.csr_array(
            (weights.ravel(), indices.flatten(), indptr), shape=(len(indices), self.graph.n_nodes)
        )

    def scores(self, X: Rows, n_threads: int) -> np.ndarray:
        votes = self._votes(X, n_threads)
        values = np.zeros((X.shape[0], self.layout.n_classes))
        for block in row_blocks(len(values), 2048):
            part = votes[block]
            nodes, local = np.unique(part.indices, return_inverse=True)
            part = sp.csr_array((part.data, local, part.indptr), shape=(part.shape[0], len(nodes)))
            sums = part @ self.layout.unpacked(self.rows[self.graph._position[nodes]]).astype(float)
            values[block] = sums / np.maximum(part.sum(axis=1), 1e-300)[:, None]
        scores = self.readout.scores(values)
        if self.prior is None:
            return scores
        # As in the p-step: a geometric mean of what the neighbours say and the point's own prior.
        from_graph = np.log(np.maximum(self.readout.probabilities(scores), 1e-12))
        return (1 - self.prior_share) * from_graph + self.prior_share * np.log(self.prior(X))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return self.readout.probabilities(scores) if self.prior is None else softmax(scores, axis=1)


@dataclass
class KernelExpansion:
    """A weighted sum of Gaussians."""

    space: Space
    centres: Any
    sigma: float
    weights: np.ndarray
    intercepts: np.ndarray

    def values(self, X: Rows) -> np.ndarray:
        values = np.empty((X.shape[0], self.weights.shape[1]))
        widest = max(self.centres.shape[0], 1 if self.space.sparse else X.shape[1])
        for block in row_blocks(X.shape[0], max(1, BLOCK_VALUES // widest)):
            points = self.space.embed(X[block])
            points = (
                points if self.space.sparse else np.clip(dense(points), -1e100, 1e100, out=points)
            )
            values[block] = (
                gaussian(points, self.centres, self.sigma) @ self.weights + self.intercepts
            )
        return values

    def scores(self, X: Rows, n_threads: int) -> np.ndarray:
        return both_sides(self.values(X))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Not calibrated: a way to rank rows by confidence."""
        return softmax(2 * scores, axis=1)


def both_sides(decisions: np.ndarray) -> np.ndarray:
    """A column for each class, where two classes share one decision function."""
    return np.hstack([-decisions, decisions]) if decisions.shape[1] == 1 else decisions
