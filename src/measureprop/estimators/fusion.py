"""The predictor of self-training, which combines a network with a graph's vote."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import softmax

from measureprop.core.calibration import log_votes
from measureprop.core.posterior import BLOCK_ROWS, Posterior, TablePosterior
from measureprop.core.rows import ContextRows, Index, LazyRows, Rows
from measureprop.estimators.adaptation import SpeakerAdaptation, can_adapt
from measureprop.estimators.network import NoisyNetwork
from measureprop.estimators.predictors import Predictor
from measureprop.runtime import Runtime
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.utils.checks import InputError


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
    adaptation: SpeakerAdaptation | None = None  # if the network was trained on adapted frames

    def scores(self, X: Rows, of_graph: Posterior, precision: DTypeLike = np.float64) -> np.ndarray:
        scores = self.network.logits(network_rows(X, self.window), precision)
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
            if self.adaptation and can_adapt(X):
                first_guess = softmax(self.scores(X, of_graph), axis=1)
                X = self.adaptation.adapted(X, first_guess)
            return self.fused(X, of_graph, classes)


def _probabilities(scores: np.ndarray) -> np.ndarray:
    return softmax(scores.astype(float), axis=1)
