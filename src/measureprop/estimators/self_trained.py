"""A noisy classifier that teaches itself on the unlabelled rows, fused with measure propagation."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import check_random_state

from measureprop.core.calibration import floored_logs
from measureprop.core.network import Trainer, untrained
from measureprop.core.posterior import BLOCK_ROWS
from measureprop.core.rows import ContextRows, Matrix, MatrixLike, Rows
from measureprop.estimators.base import GRAPH_PARAMETERS, GraphClassifier
from measureprop.estimators.propagation import MeasurePropagation
from measureprop.graph.graph import Graph
from measureprop.predictors.fusion import Fusion, network_rows
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.progress import tracked
from measureprop.runtime.settings import Runtime, runtime_or_default
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.speech.decoding.decoder import Decoder, Phonotactics
from measureprop.speech.decoding.sequences import runs
from measureprop.utils.checks import InputError, UnreachedWarning, check_flag, check_number

BATCH = 256
TOP_RATE = 3e-3
ROUND_RATE = 2e-3
ROUND_EPOCHS = 3
LEAST_STEPS = 60
LEAST_GIVEN_SHARE = 0.15  # At least this share of each batch has given labels.
SHARPENING = 2
BALANCING_STEPS = 10
# With this many labelled segments per class, the labels' class shares get a weight of one half.
HALF_WEIGHT_SEGMENTS = 30
TEACHER_STATES = 3


def _steps_for(n_rows: int, n_epochs: int, most: int) -> int:
    return min(most, max(LEAST_STEPS, n_epochs * n_rows // BATCH))


def _smooth(scores: np.ndarray, decoder: Decoder, follows: np.ndarray) -> None:
    """Replace each frame's scores by its log posterior given the whole sequence."""
    for run in runs(follows, np.ones(len(follows), bool)):
        for block in row_blocks(run.stop - run.start, BLOCK_ROWS):
            own = scores[run][block]
            own[:] = decoder.sequence_views(floored_logs(own), TEACHER_STATES)[0]


def _weight_of_shares(codes: np.ndarray, follows: np.ndarray, n_classes: int) -> float:
    """Return how far to rely on the labels' class shares. A segment counts as one label."""
    repeats = follows & (codes == np.roll(codes, 1))
    n_segments = np.sum((codes >= 0) & ~repeats)
    return n_segments / (n_segments + HALF_WEIGHT_SEGMENTS * n_classes)


def _as_targets(scores: np.ndarray, shares: np.ndarray, trust: float) -> np.ndarray:
    """Sharpen the scores and draw them towards the class shares, so that no class takes over."""
    sample = SHARPENING * scores[:: -(-len(scores) // BLOCK_ROWS)].astype(float)
    offsets = np.zeros(len(shares))
    for _ in range(BALANCING_STEPS):
        offsets += np.log(shares / (softmax(sample + offsets, axis=1).mean(axis=0) + 1e-9))
    for block in row_blocks(len(scores), BLOCK_ROWS):
        scores[block] = softmax(SHARPENING * scores[block] + trust * offsets, axis=1)
    return scores


@dataclass(kw_only=True, eq=False, repr=False)
class SelfTrained(GraphClassifier):
    """A perceptron trained on noisy rows, then on its own answers, fused with measure propagation.

    The more labels it is given, the more it assumes that they show each class's share of all rows.

    Parameters
    ----------
    hidden_units : int
        The width of each of the two hidden layers.
    noise : float
        The deviation of the noise added to the scaled columns in training.
    standardize : bool
        Scale each column to unit variance. If False, all columns share one factor.
    n_epochs : int
        The most passes over the labels before self-training. More noise needs more.
    n_steps, round_steps : int
        The most steps of training on the labels, and in each round of self-training.
    n_rounds : int
        The number of rounds of self-training.
    graph_weight : float
        The weight of measure propagation's log votes beside the perceptron's logits.
    window : sequence of int
        For a corpus: the offsets of the frames that the perceptron sees around each one.
    frame_weight : float
        The weight of a frame's own evidence when the answers are smoothed over time. Features that
        already include their context need more.
    mu, nu, n_neighbors, metric, covariance, bandwidth, one_sided, unlabeled, n_jobs, random_state
        As in `MeasurePropagation`, and so are the attributes that don't concern a solver.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, truth = load_digits(return_X_y=True)
    >>> y = truth.copy()
    >>> y[100:] = -1
    >>> SelfTrained(n_rounds=1, random_state=0).fit(X, y).score(X, truth) > 0.8
    True
    """

    hidden_units: int = 256
    noise: float = 0.7
    standardize: bool = True
    n_epochs: int = 30
    n_steps: int = 5000
    round_steps: int = 1000
    n_rounds: int = 4
    graph_weight: float = 1.2
    window: Sequence[int] = (-8, -6, -4, -2, -1, 0, 1, 2, 4, 6, 8)
    frame_weight: float = 0.5
    mu: float = 0.01
    nu: float = 1e-3

    def _propagation(self) -> MeasurePropagation:
        shared = ("mu", "nu", "n_jobs", "random_state", *GRAPH_PARAMETERS)
        return MeasurePropagation(**{name: getattr(self, name) for name in shared})

    def check_settings(self) -> None:
        self._propagation().check_settings()
        for name in ("hidden_units", "n_epochs", "n_steps", "round_steps"):
            check_number(name, getattr(self, name), at_least=1, whole=True)
        check_number("noise", self.noise, at_least=0)
        check_flag("standardize", self.standardize)
        check_number("n_rounds", self.n_rounds, at_least=0, whole=True)
        check_number("graph_weight", self.graph_weight, at_least=0)
        check_number("frame_weight", self.frame_weight, above=0, at_most=10)
        window = np.asarray(self.window)
        if window.ndim != 1 or window.dtype.kind != "i":
            raise InputError(f"window must be a list of whole numbers; got {self.window!r}.")

    def footprint(self, sizes: Sizes) -> Footprint:
        footprint = self._propagation().footprint(sizes)
        tables = 2 * 4 * sizes.n_rows * sizes.n_classes  # the float32 scores of two rounds
        return replace(footprint, fixed=footprint.fixed + tables)

    def _batch(
        self,
        X: Rows,
        given: np.ndarray,
        codes: np.ndarray,
        targets: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[Matrix, np.ndarray]:
        """Draw labelled rows with their labels and, given `targets`, any rows with those."""
        share = 1 if targets is None else max(LEAST_GIVEN_SHARE, len(given) / len(codes))
        rows = given[rng.integers(len(given), size=round(share * BATCH))]
        wanted = (codes[rows, None] == np.arange(len(self.classes_))).astype(np.float32)
        if targets is not None:
            others = rng.integers(len(codes), size=BATCH - len(rows))
            rows = np.concatenate([rows, others])
            wanted = np.concatenate([wanted, targets[others]])
        return X[rows], wanted

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        graph: Graph | None = None,
        follows: ArrayLike | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Learn from all rows of X, and from the labels that y has.

        Parameters
        ----------
        X, y, graph, runtime
            As in `MeasurePropagation.fit`.
        follows : bool array of shape (n_samples,), optional
            For speech: whether each row is the frame after the row before. The answers that the
            perceptron learns from are then smoothed over time.
        """
        self.check_settings()
        runtime = runtime_or_default(runtime, self.n_jobs)
        rows = self._checked_rows(X, reset=True)
        labels = self._encode(y, rows.shape[0])
        codes = np.full(rows.shape[0], -1)
        codes[self.labelled_] = labels.indices
        follows = np.zeros(len(codes), bool) if follows is None else np.asarray(follows)
        if follows.shape != codes.shape or follows.dtype != bool:
            raise InputError(f"follows must be a boolean mask of {len(codes)} rows.")
        with warnings.catch_warnings(action="ignore", category=UnreachedWarning):
            propagation = self._propagation().fit(rows, codes, graph=graph, runtime=runtime)
        with limit_threads(runtime.threads):
            fusion = self._trained(rows, codes, follows, propagation)
            posterior = fusion.fused(rows, propagation.posterior_, self.classes_)
        self.graph_ = propagation.graph_
        self._set_answers(posterior, fusion)
        return self

    def _trained(
        self, X: Rows, codes: np.ndarray, follows: np.ndarray, propagation: MeasurePropagation
    ) -> Fusion:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        n_classes = len(self.classes_)
        window = np.array(self.window) if isinstance(X, ContextRows) else None
        seen = network_rows(X, window)
        widths = [seen.shape[1], self.hidden_units, self.hidden_units, n_classes]
        network = untrained(seen, widths, self.standardize, rng)
        fusion = Fusion(network, window, propagation.predictor_, self.graph_weight)
        trainer = Trainer(network, self.noise, rng)
        given = np.flatnonzero(codes >= 0)
        batch = partial(self._batch, seen, given, codes, rng=rng)
        n_steps = _steps_for(len(given), self.n_epochs, self.n_steps)
        trainer.train(partial(batch, None), n_steps, TOP_RATE)

        phonotactics = Phonotactics.count(codes, follows, n_classes)
        trust = _weight_of_shares(codes, follows, n_classes)
        round_steps = _steps_for(len(codes), ROUND_EPOCHS, self.round_steps)
        for _ in tracked(range(self.n_rounds), "self-training", self.n_rounds):
            scores = fusion.scores(X, propagation.posterior_)
            if follows.any() and n_classes > 1:
                decoder = Decoder(phonotactics=phonotactics, scale=self.frame_weight)
                _smooth(scores, decoder, follows)
            targets = _as_targets(scores, phonotactics.prior, trust)
            trainer.train(partial(batch, targets), round_steps, ROUND_RATE)
        return fusion
