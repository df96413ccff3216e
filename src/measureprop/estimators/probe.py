"""A linear probe with three states a phone, whose scores are fused with measure propagation."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

from measureprop.core.calibration import compute_log_votes, estimate_log_prior
from measureprop.core.posterior import Posterior
from measureprop.core.probe import Probe, ProbeStatistics
from measureprop.core.rows import (
    ALL_ROWS,
    Index,
    LazyRows,
    Matrix,
    MatrixLike,
    Rows,
    Subset,
    select_rows,
    to_row_numbers,
)
from measureprop.core.sequences import (
    check_follows,
    find_runs_overlapping,
    mark_segment_starts,
    split_into_states,
)
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.labels import find_likeliest_classes
from measureprop.estimators.predictors import Predictor
from measureprop.estimators.propagation import MeasurePropagation
from measureprop.graph.discriminant import fit_discriminant_space
from measureprop.graph.space import Space
from measureprop.hmm.decoder import Decoder
from measureprop.hmm.lattice import N_STATES
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.runtime.threads import limit_threads
from measureprop.utils.checks import InputError, UnreachedWarning, check_number
from measureprop.utils.warnings import filter_warnings

VOTE_PRIOR_EXPONENT = 0.5  # Votes favour frequent classes, so they are divided by the prior's root.
# The scores that decode best are overconfident as probabilities. So a frame's probabilities before
# decoding are the softmax of 0.5 times its scores plus 0.25 times the log prior.
FRAME_WEIGHT, FRAME_PRIOR_WEIGHT = 0.5, 0.25
# The solver stops early, as further iterations barely change the votes.
SOLVER_SETTINGS: dict[str, Any] = {"tol": 1e-2, "max_iter": 25}
WORKING_BYTES_PER_ROW = 64  # the arrays of states, segments and nodes


@dataclass
class _EmbeddedRows(LazyRows):
    rows: Rows
    space: Space

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], self[:1].shape[1]

    def __getitem__(self, rows: Index) -> Matrix:
        return self.space.embed(self.rows[rows], np.float32)


@dataclass(kw_only=True)
class ProbePredictor:
    """Scores new rows by the probe and, if there is a graph, by their nearest nodes in `space`."""

    probe: Probe
    probe_weight: float
    log_prior: np.ndarray
    graph_weight: float = 0.0
    space: Space | None = None
    vote: Predictor | None = None

    def posterior(self, X: Rows, classes: np.ndarray, runtime: Runtime) -> Posterior:
        if self.vote is None or self.space is None:
            return _ProbePosterior(self, X, classes)
        votes = self.vote.posterior(_EmbeddedRows(X, self.space), classes, runtime)
        return _ProbePosterior(self, X, classes, votes, np.arange(X.shape[0]))


class _ProbePosterior(Posterior):
    """Scores that are computed on request. `votes` is the graph's answer for the rows `nodes`."""

    has_states = True

    def __init__(
        self,
        predictor: ProbePredictor,
        X: Rows,
        classes: np.ndarray,
        votes: Posterior | None = None,
        nodes: np.ndarray | None = None,
    ) -> None:
        super().__init__(classes, X.shape[0])
        self._predictor, self._X, self._votes, self._nodes = predictor, X, votes, nodes

    def state_scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        predictor, numbers = self._predictor, to_row_numbers(rows, len(self))
        scores = predictor.probe_weight * predictor.probe.log_likelihoods(Subset(self._X, numbers))
        n_states = scores.shape[1] // len(self.classes)
        scores = scores.reshape(len(numbers), len(self.classes), n_states)
        if self._votes is not None and self._nodes is not None:
            # A row between two nodes gets the mean of their log votes.
            before = np.searchsorted(self._nodes, numbers, "right") - 1
            after = np.searchsorted(self._nodes, numbers)
            used, pairs = np.unique(np.append(before, after), return_inverse=True)
            votes = compute_log_votes(self._votes.log_odds(used))[pairs.reshape(2, -1)].mean(axis=0)
            votes -= VOTE_PRIOR_EXPONENT * predictor.log_prior
            scores += predictor.graph_weight * votes[:, :, None]
        return scores

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        prior = FRAME_PRIOR_WEIGHT * self._predictor.log_prior
        return FRAME_WEIGHT * logsumexp(self.state_scores(rows), axis=2) + prior

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return softmax(self.scores(rows), axis=1)


def _choose_nodes(codes: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Return every second frame, each recording's first and last, and all one-frame segments."""
    is_node = ~follows | ~np.append(follows[1:], False)
    is_node[::2] = True
    given = np.flatnonzero(codes >= 0)
    starts = mark_segment_starts(given, codes[given], follows)
    is_node[given[starts & np.append(starts[1:], True)]] = True
    return np.flatnonzero(is_node)


@dataclass(kw_only=True, eq=False, repr=False)
class ProbePropagation(GraphClassifier):
    """Linear discriminant analysis, fused with measure propagation on its discriminant axes.

    It is meant for the frames of a pretrained speech encoder, and is the default method for
    Whisper's. In speech, it scores three states of each phone for the decoder, and its graph has a
    node for every second frame. The columns should share one unit, as principal components do.

    Parameters
    ----------
    probe_weight : float
        The weight of the probe's log likelihoods, which by themselves are far too confident.
    graph_weight : float
        The weight of the graph's log votes. With 0 no graph is built.
    mu, nu, unlabeled, n_jobs, random_state, and the graph's parameters
        As in `MeasurePropagation`, but by default the graph has `discriminant_axes=48`,
        `metric="cosine"`, `covariance="none"` and `bandwidth="rms"`. It takes no `temporal_weight`.

    Attributes
    ----------
    classes_, transduction_, posterior_, labelled_
        As in `MeasurePropagation`.
    propagation_ : MeasurePropagation or None
        The fit on the graph's nodes.

    Examples
    --------
    >>> frames = np.repeat([[0.0], [0.1], [1.0], [0.9], [0.1], [0.0], [0.9], [1.0]], 3, axis=0)
    >>> y = ["a"] * 6 + ["s"] * 6 + [None] * 12
    >>> model = ProbePropagation().fit(frames, y, follows=np.arange(24) > 0)
    >>> "".join(model.transduction_[12:])
    'aaaaaassssss'
    """

    probe_weight: float = 0.15
    graph_weight: float = 0.5
    mu: float = 0.01
    nu: float = 1e-3
    metric: str = "cosine"
    covariance: str = "none"
    bandwidth: float | str = "rms"
    discriminant_axes: int | str = 48

    @property
    def uses_unlabelled_rows(self) -> bool:
        return self.graph_weight > 0

    def _make_propagation(self) -> MeasurePropagation:
        """Return the graph's estimator. Its input is already projected, so it scales nothing."""
        graph = replace(
            self.resolve_graph_settings(),
            metric="euclidean",
            covariance="none",
            discriminant_axes=0,
        )
        shared = {name: getattr(self, name) for name in ("mu", "nu", "n_jobs", "random_state")}
        return MeasurePropagation(**shared, **asdict(graph), **SOLVER_SETTINGS)

    def check_settings(self) -> None:
        self._make_propagation().check_settings()
        check_number("probe_weight", self.probe_weight, above=0)
        check_number("graph_weight", self.graph_weight, at_least=0)
        if self.resolve_graph_settings().temporal_weight:
            raise InputError("The probe takes no temporal_weight, as its decoder models time.")

    def footprint(self, sizes: Sizes) -> Footprint:
        working = WORKING_BYTES_PER_ROW * sizes.n_rows
        if not self.graph_weight:
            return Footprint(fixed=working)
        n_axes = self.resolve_graph_settings().discriminant_axes or sizes.n_columns
        coordinates = 4 * n_axes * sizes.n_rows // 2
        return replace(self._make_propagation().footprint(sizes), fixed=working + coordinates)

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        follows: ArrayLike | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Fit the probe on the labels in y, and spread them over all rows of X.

        Parameters
        ----------
        X, y, runtime
            As in `MeasurePropagation.fit`.
        follows : bool array of shape (n_samples,), optional
            For speech: whether each row is the frame after the previous row. Without it, each class
            has one state, and each row is a node.
        """
        rows, labels, _ = self._validate_inputs(X, y, None)
        runtime = resolve_runtime(runtime, self.n_jobs)
        codes = find_likeliest_classes(labels)
        follows = check_follows(follows, len(codes))
        n_states = N_STATES if follows.any() else 1
        states = split_into_states(self._complete_segments(rows, codes, follows), follows, n_states)
        predictor = self._fit_probe(rows, np.where(codes >= 0, states, -1), n_states)
        self.propagation_ = votes = nodes = None
        if self.graph_weight:
            nodes = _choose_nodes(codes, follows)
            space, fitted = self._propagate(select_rows(rows, nodes), codes[nodes], runtime)
            self.propagation_, votes = fitted, fitted.posterior_
            predictor = replace(
                predictor, graph_weight=self.graph_weight, space=space, vote=fitted.predictor_
            )
        self._set_results(_ProbePosterior(predictor, rows, self.classes_, votes, nodes), predictor)
        return self

    def _fit_probe(self, X: Rows, states: np.ndarray, n_states: int) -> ProbePredictor:
        n_classes = len(self.classes_)
        return ProbePredictor(
            probe=Probe.fit(ProbeStatistics.accumulate(X, states, n_states * n_classes), n_states),
            probe_weight=self.probe_weight,
            log_prior=estimate_log_prior(states[states >= 0] // n_states, n_classes),
        )

    def _complete_segments(self, X: Rows, codes: np.ndarray, follows: np.ndarray) -> np.ndarray:
        """Return the labels, with the gaps of partly labelled recordings decoded by a first probe.

        A label on a single frame doesn't show which part of its phone that frame is.
        """
        runs = find_runs_overlapping(follows, follows & np.diff(codes >= 0, prepend=False))
        if not runs:
            return codes
        first = _ProbePosterior(self._fit_probe(X, codes, 1), X, self.classes_)
        decoder = Decoder.from_labels(codes, follows, len(self.classes_))
        decoded, completed = decoder.apply(first, runs, N_STATES), codes.copy()
        for run in runs:
            completed[run] = np.where(codes[run] >= 0, codes[run], decoded.best(run))
        return completed

    def _propagate(
        self, nodes: Rows, codes: np.ndarray, runtime: Runtime
    ) -> tuple[Space, MeasurePropagation]:
        """Return the graph's coordinates, and the fit on them. A saved model holds only those."""
        settings = self.resolve_graph_settings().without_label_weights()
        with limit_threads(runtime.threads):
            space = fit_discriminant_space(nodes, codes, settings, None)
            points = space.embed(nodes, np.float32)
        with (
            filter_warnings("ignore", UnreachedWarning),  # The probe answers for every row.
            filter_warnings("ignore", ConvergenceWarning),
        ):
            return space, self._make_propagation().fit(points, codes, runtime=runtime)
