"""The predictor of the propagation methods, which labels a new row by a vote of its neighbours."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop.core.posterior import Posterior, TablePosterior
from measureprop.core.rows import ALL_ROWS, Index, Rows, Subset
from measureprop.estimators.network import Network
from measureprop.estimators.third_party import ThirdPartyClassifier
from measureprop.graph.csr import check_weights
from measureprop.graph.graph import Graph
from measureprop.propagation.cpu.values import NodeValues
from measureprop.propagation.problem import floor_probabilities
from measureprop.propagation.solution import Readout
from measureprop.runtime import Runtime
from measureprop.runtime.storage import scratch_zeros
from measureprop.runtime.threads import limit_threads, row_blocks

BLOCK_ROWS = 2048  # The neighbours' values are averaged for this many new rows at a time.
INDUCTION_NEIGHBORS = 50  # the training rows that vote on a new row, as in `MeasurePropagation`
MAX_VOTES = 1 << 23  # the maximum number of (new row, neighbour) pairs in memory at once


@dataclass
class ClassifierPrior:
    """A fitted classifier as a prior over all classes, of which it has seen only `columns`."""

    classifier: Any  # a Network, or anything with predict_proba
    columns: np.ndarray
    n_classes: int

    def __call__(self, X: Rows) -> np.ndarray:
        if not isinstance(self.classifier, Network):
            third_party = ThirdPartyClassifier(
                self.classifier, self.columns, self.n_classes, has_probabilities=True
            )
            return floor_probabilities(third_party.probabilities(X))
        probabilities = np.zeros((X.shape[0], self.n_classes))
        probabilities[:, self.columns] = self.classifier.probabilities(self.classifier.scores(X))
        return floor_probabilities(probabilities)


class _VotePosterior(TablePosterior):
    def __init__(
        self, classes: np.ndarray, scores: np.ndarray, readout: Readout, reached: np.ndarray
    ) -> None:
        super().__init__(classes, scores, readout.probabilities, reached)
        self._readout = readout

    def log_odds(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self._readout.log_odds(self.scores(rows))


@dataclass(kw_only=True)
class NeighborVote:
    """Nadaraya-Watson induction: the mean of the nearest nodes' values, weighted by similarity."""

    graph: Graph
    values: NodeValues
    readout: Readout
    reached: np.ndarray  # whether a label reached each node
    n_neighbors: int
    precomputed: bool = False  # If True, each new row already holds its weights to the nodes.
    prior: ClassifierPrior | None = None
    prior_share: float = 0.0  # the prior's weight in its geometric mean with the vote

    def _average(self, votes: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return the neighbours' mean values, and whether reached nodes hold half the weight."""
        nodes, local = np.unique(votes.indices, return_inverse=True)
        votes = sp.csr_array((votes.data, local, votes.indptr), shape=(votes.shape[0], len(nodes)))
        totals = np.maximum(votes.sum(axis=1), 1e-300)
        values = votes @ self.values[nodes].astype(float) / totals[:, None]
        return values, votes @ self.reached[nodes] / totals >= 0.5

    def _score(self, values: np.ndarray, X: Rows) -> np.ndarray:
        scores = self.readout.scores(values)
        if self.prior is None:
            return scores
        # Like the solver's update of p, this is a geometric mean of the vote and the row's prior.
        from_graph = np.log(np.maximum(self.readout.probabilities(scores), 1e-12))
        return (1 - self.prior_share) * from_graph + self.prior_share * np.log(self.prior(X))

    def _weigh_neighbors(self, X: Rows, runtime: Runtime) -> sp.csr_array:
        """Return each new row's weights to the nodes, of shape (n_rows, n_nodes)."""
        if self.precomputed:
            return check_weights(X[:], "The affinity matrix").astype(float)
        neighbors, geometry = self.graph.nearest(X, self.n_neighbors, runtime), self.graph.geometry
        assert geometry is not None
        n_rows, k = neighbors.indices.shape
        exponents = geometry.similarity.exponents(neighbors.distances)
        weights = np.exp(exponents - exponents.max(axis=1, keepdims=True)).ravel()
        # Under the cosine metric, a row of zeros is similar to no node.
        weights *= np.repeat(geometry.space.has_direction(X), k)
        parts = (weights, neighbors.indices.flatten(), np.arange(n_rows + 1) * k)
        return sp.csr_array(parts, shape=(n_rows, self.graph.n_nodes))

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        shape = (X.shape[0], len(classes))
        limit = runtime.memory_bytes
        if limit is not None and 8 * shape[0] * shape[1] > limit // 2:
            scores = scratch_zeros(runtime.scratch_path, shape, float)
        else:
            scores = np.empty(shape)
        reached = np.empty(len(scores), bool)
        with limit_threads(runtime.threads):
            for part in row_blocks(len(scores), MAX_VOTES // self.n_neighbors + 1):
                rows = Subset(X, np.arange(part.start, part.stop))
                votes = self._weigh_neighbors(rows, runtime)
                for block in row_blocks(rows.shape[0], BLOCK_ROWS):
                    values, reached[part][block] = self._average(votes[block])
                    scores[part][block] = self._score(values, Subset(X, rows.members[block]))
        readout = self.readout
        if self.prior is not None:  # The scores are then logarithms.
            readout = replace(readout, exponential=True)
        return _VotePosterior(classes, scores, readout, reached)


def make_vote(graph: Graph, posterior: Posterior) -> NeighborVote:
    """Return the predictor that averages the answers for a new row's nearest training rows."""
    n_classes = len(posterior.classes)
    return NeighborVote(
        graph=graph,
        values=NodeValues.from_distributions(posterior.probabilities(), graph.stored.order),
        readout=Readout(base=np.zeros(n_classes), gain=np.ones(n_classes)),
        reached=posterior.reached,
        n_neighbors=INDUCTION_NEIGHBORS,
    )
