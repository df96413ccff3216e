"""A noisy classifier that teaches itself on the unlabelled rows, fused with measure propagation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from measureprop.core.posterior import Posterior
from measureprop.core.rows import ContextRows, Matrix, MatrixLike, Rows
from measureprop.estimators.adaptation import MAX_COEFFICIENTS, SpeakerAdaptation, can_adapt
from measureprop.estimators.base import GRAPH_PARAMETERS, GraphClassifier
from measureprop.estimators.fusion import Fusion, network_rows
from measureprop.estimators.network import Trainer, untrained
from measureprop.estimators.propagation import MeasurePropagation
from measureprop.estimators.teacher import Teacher
from measureprop.graph.graph import Graph
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.progress import tracked
from measureprop.runtime.settings import Runtime, runtime_or_default
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import InputError, UnreachedWarning, check_flag, check_number
from measureprop.utils.warnings import filter_warnings

BATCH = 256
TOP_RATE = 3e-3
ROUND_RATE = 2e-3
ROUND_EPOCHS = 3
MIN_STEPS = 60
USUAL_ROUND_STEPS = 1000
ROWS_PER_ROUND_STEP = 400  # Over four rounds, the perceptron then sees each row about twice.
MIN_GIVEN_SHARE = 0.15  # At least this share of each batch has given labels,
MAX_GIVEN_SHARE = 0.7  # and up to this share as they grow in number,
PLENTY_OF_LABELS = 450_000  # as if they were drawn from no more rows than these.
N_TABLES = 5  # of rows x classes in float32, at the peak of a round


def _steps_for(n_rows: int, n_epochs: int, most: int) -> int:
    return min(most, max(MIN_STEPS, n_epochs * n_rows // BATCH))


def _given_share(n_given: int, n_rows: int) -> float:
    """Return the labels' share of a batch. Many labels must not be drowned in unlabelled rows."""
    by_number = min(n_given / PLENTY_OF_LABELS, MAX_GIVEN_SHARE)
    return max(MIN_GIVEN_SHARE, by_number, n_given / n_rows)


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
    n_steps : int
        The most steps of training on the labels.
    round_steps : int, optional
        The most steps in each round of self-training. By default 1,000, or one for every 400 rows
        if that is more.
    n_rounds : int
        The number of rounds of self-training.
    graph_weight : float
        The weight of the graph's log votes beside the perceptron's logits.
    window : sequence of int
        For a corpus: the offsets of the frames that the perceptron sees around each one.
    frame_weight : float
        The weight of a frame's own evidence when the answers are smoothed over time. Features that
        already include their context need more.
    adapt : bool
        For a corpus of cepstra: fit a linear transform to each speaker, from unlabelled speech too.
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
    round_steps: int | None = None
    n_rounds: int = 4
    graph_weight: float = 1.2
    window: Sequence[int] = (-8, -6, -4, -2, -1, 0, 1, 2, 4, 6, 8)
    frame_weight: float = 0.5
    adapt: bool = True
    mu: float = 0.01
    nu: float = 1e-3

    def _propagation(self) -> MeasurePropagation:
        shared = ("mu", "nu", "n_jobs", "random_state", *GRAPH_PARAMETERS)
        return MeasurePropagation(**{name: getattr(self, name) for name in shared})

    def check_settings(self) -> None:
        self._propagation().check_settings()
        for name in ("hidden_units", "n_epochs", "n_steps"):
            check_number(name, getattr(self, name), at_least=1, whole=True)
        if self.round_steps is not None:
            check_number("round_steps", self.round_steps, at_least=1, whole=True)
        check_flag("adapt", self.adapt)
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
        adapted_width = self.adapt * min(sizes.n_columns, MAX_COEFFICIENTS)
        tables = 4 * sizes.n_rows * (N_TABLES * sizes.n_classes + adapted_width)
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
        share = 1 if targets is None else _given_share(len(given), len(codes))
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
        with filter_warnings("ignore", UnreachedWarning):
            propagation = self._propagation().fit(rows, codes, graph=graph, runtime=runtime)
        self.graph_ = propagation.graph_
        teacher = Teacher(codes, follows, len(self.classes_), self.frame_weight)
        with limit_threads(runtime.threads):
            posterior, fusion = self._self_trained(rows, teacher, propagation)
        self._set_answers(posterior, fusion)
        return self

    def _supervised(self, seen: Rows, codes: np.ndarray, rng: np.random.Generator) -> Trainer:
        """Train a new perceptron on the given labels alone."""
        widths = [seen.shape[1], self.hidden_units, self.hidden_units, len(self.classes_)]
        trainer = Trainer(untrained(seen, widths, self.standardize, rng), self.noise, rng)
        given = np.flatnonzero(codes >= 0)
        n_steps = _steps_for(len(given), self.n_epochs, self.n_steps)
        trainer.train(partial(self._batch, seen, given, codes, None, rng), n_steps, TOP_RATE)
        return trainer

    def _self_trained(
        self, X: Rows, teacher: Teacher, propagation: MeasurePropagation
    ) -> tuple[Posterior, Fusion]:
        """Return the answers for the rows of X, and the predictor for new ones."""
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        codes, of_graph = teacher.codes, propagation.posterior_
        window = np.array(self.window) if isinstance(X, ContextRows) else None
        trainer = self._supervised(network_rows(X, window), codes, rng)
        fusion = Fusion(trainer.network, window, propagation.predictor_, self.graph_weight)
        if self.adapt and can_adapt(X):
            targets = teacher.targets(fusion.scores(X, of_graph, np.float32))
            fusion.adaptation = SpeakerAdaptation.fit(X, targets)
            X = fusion.adaptation.adapted(X, targets)
            # A new perceptron doesn't inherit the mistakes that the first made on unadapted frames.
            trainer = self._supervised(network_rows(X, window), codes, rng)
            fusion.network = trainer.network

        batch = partial(self._batch, network_rows(X, window), np.flatnonzero(codes >= 0), codes)
        most_steps = self.round_steps or max(USUAL_ROUND_STEPS, len(codes) // ROWS_PER_ROUND_STEP)
        n_steps = _steps_for(len(codes), ROUND_EPOCHS, most_steps)
        for _ in tracked(range(self.n_rounds), "self-training", self.n_rounds):
            targets = teacher.targets(fusion.scores(X, of_graph, np.float32))
            trainer.train(partial(batch, targets, rng), n_steps, ROUND_RATE)
        return fusion.fused(X, of_graph, self.classes_), fusion
