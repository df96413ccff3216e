"""Self-training of a perceptron whose answers are fused with those of measure propagation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike
from scipy.special import softmax
from sklearn.base import clone
from sklearn.utils import check_random_state

from measureprop.core.calibration import clip_log_softmax, compute_log_votes
from measureprop.core.posterior import BLOCK_ROWS, Posterior, TablePosterior
from measureprop.core.rows import ContextRows, Matrix, MatrixLike, Rows, sample_evenly
from measureprop.core.sequences import check_follows, find_runs
from measureprop.estimators.adaptation import MAX_COEFFICIENTS, SpeakerAdaptation, can_adapt
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.labels import find_likeliest_classes
from measureprop.estimators.network import Network, Trainer
from measureprop.estimators.predictors import Predictor
from measureprop.estimators.propagation import MeasurePropagation
from measureprop.graph.graph import Graph
from measureprop.graph.settings import GRAPH_PARAMETERS
from measureprop.hmm.decoder import Decoder
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.progress import track_progress
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.utils.checks import InputError, UnreachedWarning, check_flag, check_number
from measureprop.utils.warnings import filter_warnings

SUPERVISED_RATE = 3e-3  # the peak learning rate on the labels alone
ROUND_RATE = 2e-3  # the peak learning rate in a round of self-training
MIN_STEPS = 60  # in any phase of training, so that a small data set gets enough updates
ROUND_EPOCHS = 3  # A round passes over the rows this often, unless `round_steps` ends it earlier.
DEFAULT_ROUND_STEPS = 1000
ROWS_PER_ROUND_STEP = 400  # On large data, four rounds then show each row about twice.
# The perceptron that guesses the classes for speaker adaptation gets this share of the steps.
FIRST_PASS_SHARE = 0.25
# A refit continues from the earlier fit if that was trained on at least MIN_KNOWN_SHARE of the
# refit's labels. It then needs only REFIT_LABEL_SHARE of the usual supervised steps, and
# REFIT_ROUND_SHARE of the usual rounds of self-training.
MIN_KNOWN_SHARE = 0.5
REFIT_LABEL_SHARE = 0.25
REFIT_ROUND_SHARE = 0.75
# Propagation stops at this `mean_tol`, as its votes only add to the perceptron's answers.
VOTE_TOLERANCE = 0.03
N_TABLES = 5  # the number of float32 arrays of rows x classes that a round holds at its peak
BATCH_SIZE = 256
# The labelled rows make up the share n_labels / LABELS_FOR_FULL_BATCH of a batch, clipped to these
# bounds, so that a huge number of unlabelled rows can't swamp many labels. They never get less than
# their share of all rows.
MIN_LABELLED_SHARE = 0.15
MAX_LABELLED_SHARE = 0.7
LABELS_FOR_FULL_BATCH = 450_000
SHARPENING = 2  # the inverse temperature of the pseudo-labels
BALANCING_STEPS = 10  # the iterations that fit the pseudo-labels' class shares to the labels'
HALF_WEIGHT_SEGMENTS = 30  # With this many labelled segments per class, that shift is halved.
N_STATES = 3  # for each phone, in the HMM that smooths the pseudo-labels over time


@dataclass
class Teacher:
    """Makes pseudo-labels that follow the labels' class shares and, in speech, their sequences."""

    codes: np.ndarray  # each labelled row's class, and -1 for the other rows
    follows: np.ndarray  # whether each row is the frame after the previous row
    n_classes: int
    frame_weight: float

    @cached_property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(self.codes >= 0)

    @cached_property
    def _decoder(self) -> Decoder:
        decoder = Decoder.from_labels(self.codes, self.follows, self.n_classes)
        return replace(decoder, acoustic_scale=self.frame_weight)

    def _smooth_over_time(self, scores: np.ndarray) -> None:
        """Replace each frame's scores by its log posterior given the whole sequence."""
        for run in find_runs(self.follows, np.ones(len(scores), bool)):
            for block in row_blocks(run.stop - run.start, BLOCK_ROWS):
                frames = scores[run][block]
                frames[:] = self._decoder.stack_sequence_features(
                    clip_log_softmax(frames), N_STATES
                )[0]

    def _fit_class_offsets(self, scores: np.ndarray) -> np.ndarray:
        """Return shifts towards the labels' class shares, which grow with the number of labels."""
        sample = SHARPENING * scores[sample_evenly(len(scores), BLOCK_ROWS)].astype(float)
        offsets = np.zeros(self.n_classes)
        for _ in range(BALANCING_STEPS):
            shares = softmax(sample + offsets, axis=1).mean(axis=0)
            offsets += np.log(self._decoder.prior / (shares + 1e-9))
        continues_segment = self.follows & (self.codes == np.roll(self.codes, 1))
        n_segments = np.sum((self.codes >= 0) & ~continues_segment)
        return offsets * (n_segments / (n_segments + HALF_WEIGHT_SEGMENTS * self.n_classes))

    def make_targets(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores, in place, into sharpened probabilities. Labelled rows keep their label."""
        if self.follows.any() and self.n_classes > 1:
            self._smooth_over_time(scores)
        offsets = self._fit_class_offsets(scores)
        for block in row_blocks(len(scores), BLOCK_ROWS):
            scores[block] = softmax(SHARPENING * scores[block] + offsets, axis=1)
        scores[self.labelled] = 0
        scores[self.labelled, self.codes[self.labelled]] = 1
        return scores

    def draw_batch(
        self, X: Rows, rng: np.random.Generator, targets: np.ndarray | None = None
    ) -> tuple[Matrix, np.ndarray]:
        """Draw labelled rows with their labels and, given `targets`, any rows with those."""
        n_labelled, n_rows = len(self.labelled), len(self.codes)
        by_count = min(n_labelled / LABELS_FOR_FULL_BATCH, MAX_LABELLED_SHARE)
        share = 1 if targets is None else max(MIN_LABELLED_SHARE, by_count, n_labelled / n_rows)
        rows = self.labelled[rng.integers(n_labelled, size=round(share * BATCH_SIZE))]
        labels = (self.codes[rows, None] == np.arange(self.n_classes)).astype(np.float32)
        if targets is None:
            return X[rows], labels
        others = rng.integers(n_rows, size=BATCH_SIZE - len(rows))
        return X[np.concatenate([rows, others])], np.concatenate([labels, targets[others]])


def _apply_window(X: Rows, window: np.ndarray | None) -> Rows:
    """Return the network's input, which is X itself unless the model is for speech."""
    if window is None:
        return X
    if not isinstance(X, ContextRows):
        raise InputError("This model was fitted on recordings, so it can label only recordings.")
    return replace(X, window=window)


@dataclass
class Fusion:
    """The predictor of `SelfTrained`: the network's logits plus the graph's weighted log votes."""

    network: Network
    window: np.ndarray | None
    vote: Predictor
    graph_weight: float
    adaptation: SpeakerAdaptation | None  # if the network was trained on adapted frames

    def scores(self, X: Rows, votes: Posterior, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Score the rows X, for which `votes` is the graph's answer."""
        scores = self.network.scores(_apply_window(X, self.window), dtype)
        for block in row_blocks(len(scores), BLOCK_ROWS):
            scores[block] += self.graph_weight * compute_log_votes(votes.log_odds(block))
        return scores

    def fuse(self, X: Rows, votes: Posterior, classes: np.ndarray) -> Posterior:
        """Combine the two answers. The network has one for every row, so all count as reached."""
        scores, reached = self.scores(X, votes), np.ones(X.shape[0], bool)
        return TablePosterior(classes, scores, self.network.probabilities, reached)

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        votes = self.vote.posterior(X, classes, runtime)
        with limit_threads(runtime.threads):
            if self.adaptation and can_adapt(X):
                first_pass = softmax(self.scores(X, votes), axis=1)
                X = self.adaptation.adapt(X, first_pass)
            return self.fuse(X, votes, classes)


@dataclass
class _WarmStart:
    """What a refit takes over from an earlier fit on the same rows."""

    network: Network
    adaptation: SpeakerAdaptation | None
    adapted: Rows | None  # the rows after that adaptation
    classes: np.ndarray
    codes: np.ndarray


def _count_steps(n_rows: int, n_epochs: float, max_steps: float) -> int:
    return math.ceil(min(max_steps, max(MIN_STEPS, n_epochs * n_rows // BATCH_SIZE)))


@dataclass(kw_only=True, eq=False, repr=False)
class SelfTrained(GraphClassifier):
    """A perceptron trained on noisy rows, then on its own answers, fused with measure propagation.

    Its pseudo-labels are shifted towards the labels' class shares, the more so the more labels
    there are. When a `Labeller` has scored it and adds the held-out labels, training continues
    from the scored fit.

    Parameters
    ----------
    hidden_units : int
        The width of each of the two hidden layers.
    noise : float
        The standard deviation of the noise that training adds to the scaled columns.
    standardize : bool
        Scale each column to unit variance. If False, all columns share one factor.
    n_epochs : int
        The number of passes over the labelled rows before self-training. More noise needs more.
    n_steps : int
        The maximum number of training steps on the labelled rows, whatever `n_epochs` is.
    round_steps : int, optional
        The maximum number of steps in each round of self-training. By default it is 1,000, or one
        for every 400 rows if that is more.
    n_rounds : int
        The number of rounds of self-training.
    graph_weight : float
        The weight of the graph's log votes, which are added to the perceptron's logits.
    window : sequence of int
        For a corpus: the offsets of the frames that the perceptron sees around each one.
    frame_weight : float
        The weight of a frame's own evidence when the answers are smoothed over time. Features that
        already include their context need a higher weight.
    adapt : bool
        For a corpus of cepstra: fit a linear transform to each speaker, from unlabelled speech too.
    mu, nu, unlabeled, n_jobs, random_state, and the graph's parameters
        As in `MeasurePropagation`. So are the fitted attributes, except those of its solver.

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

    def _make_propagation(self) -> MeasurePropagation:
        shared = ("mu", "nu", "n_jobs", "random_state", *GRAPH_PARAMETERS)
        settings = {name: getattr(self, name) for name in shared}
        return MeasurePropagation(**settings, mean_tol=VOTE_TOLERANCE)

    def keep_for_refit(self) -> Self:
        kept = clone(self)
        kept.start = self._next_start
        return kept

    def start_from(self, fitted: Self) -> Self:
        self.start: _WarmStart = fitted.start  # The next fit removes it.
        return self

    def check_settings(self) -> None:
        self._make_propagation().check_settings()
        for name in ("hidden_units", "n_epochs", "n_steps"):
            check_number(name, getattr(self, name), at_least=1, whole=True)
        check_number("round_steps", self.round_steps, at_least=1, whole=True, optional=True)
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
        footprint = self._make_propagation().footprint(sizes)
        adapted_width = self.adapt * min(sizes.n_columns, MAX_COEFFICIENTS)
        tables = 4 * sizes.n_rows * (N_TABLES * sizes.n_classes + adapted_width)
        return replace(footprint, fixed=footprint.fixed + tables)

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        graph: Graph | None = None,
        follows: ArrayLike | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Learn from all rows of X, and from the labels in y.

        Parameters
        ----------
        X, y, graph, runtime
            As in `MeasurePropagation.fit`.
        follows : bool array of shape (n_samples,), optional
            For speech: whether each row is the frame after the previous row. The pseudo-labels are
            then smoothed over time.
        """
        rows, labels, _ = self._validate_inputs(X, y, graph)
        runtime = resolve_runtime(runtime, self.n_jobs)
        codes = find_likeliest_classes(labels)
        follows = check_follows(follows, len(codes))
        with filter_warnings("ignore", UnreachedWarning):
            propagation = self._make_propagation().fit(rows, codes, graph=graph, runtime=runtime)
        self.graph_ = propagation.graph_
        teacher = Teacher(codes, follows, len(self.classes_), self.frame_weight)
        with limit_threads(runtime.threads):
            self._set_results(*self._self_train(rows, teacher, propagation))
        return self

    def _take_start(self, codes: np.ndarray) -> _WarmStart | None:
        """Remove the warm start, and return it with an output for each of this fit's classes.

        Returns None if there is none, or if it was trained on too few of the labels in `codes`.
        """
        if (start := self.__dict__.pop("start", None)) is None:
            return None
        outputs = pd.Index(start.classes).get_indexer(self.classes_)
        is_known = (start.codes >= 0) & (start.codes == outputs[codes])
        if is_known[codes >= 0].mean() < MIN_KNOWN_SHARE:
            return None
        adaptation = start.adaptation and start.adaptation.select_classes(outputs)
        return replace(start, network=start.network.select_outputs(outputs), adaptation=adaptation)

    def _self_train(
        self, X: Rows, teacher: Teacher, propagation: MeasurePropagation
    ) -> tuple[Posterior, Fusion]:
        """Return the posterior of the rows of X, and the predictor for new rows."""
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        votes = propagation.posterior_
        window = np.array(self.window) if isinstance(X, ContextRows) else None

        def train_on_labels(X: Rows, share: float, network: Network | None = None) -> Fusion:
            """Train a perceptron, by default a new one, for this share of the steps."""
            X = _apply_window(X, window)
            widths = [X.shape[1], self.hidden_units, self.hidden_units, len(self.classes_)]
            network = network or Network.initialize(X, widths, self.standardize, rng)
            n_epochs, max_steps = share * self.n_epochs, share * self.n_steps
            n_steps = _count_steps(len(teacher.labelled), n_epochs, max_steps)
            trainer = Trainer(network, self.noise, rng)
            trainer.train(partial(teacher.draw_batch, X, rng), n_steps, SUPERVISED_RATE)
            return Fusion(network, window, propagation.predictor_, self.graph_weight, None)

        n_rounds = self.n_rounds
        if start := self._take_start(teacher.codes):
            X = X if start.adapted is None else start.adapted
            n_rounds = math.ceil(REFIT_ROUND_SHARE * n_rounds)
            fusion = train_on_labels(X, REFIT_LABEL_SHARE, start.network)
            fusion.adaptation = start.adaptation
        elif self.adapt and can_adapt(X):
            first_pass = train_on_labels(X, FIRST_PASS_SHARE)
            targets = teacher.make_targets(first_pass.scores(X, votes, np.float32))
            adaptation = SpeakerAdaptation.fit(X, targets)
            X = adaptation.adapt(X, targets)
            # A new perceptron doesn't inherit the mistakes that the first made on unadapted frames.
            fusion = replace(train_on_labels(X, 1), adaptation=adaptation)
        else:
            fusion = train_on_labels(X, 1)

        trainer = Trainer(fusion.network, self.noise, rng)
        draw_batch = partial(teacher.draw_batch, _apply_window(X, window), rng)
        max_steps = self.round_steps or max(DEFAULT_ROUND_STEPS, X.shape[0] // ROWS_PER_ROUND_STEP)
        n_steps = _count_steps(X.shape[0], ROUND_EPOCHS, max_steps)
        for _ in track_progress(range(n_rounds), "self-training", n_rounds):
            targets = teacher.make_targets(fusion.scores(X, votes, np.float32))
            trainer.train(partial(draw_batch, targets), n_steps, ROUND_RATE)
        adapted = X if fusion.adaptation else None
        self._next_start = _WarmStart(
            fusion.network, fusion.adaptation, adapted, self.classes_, teacher.codes
        )
        return fusion.fuse(X, votes, self.classes_), fusion
