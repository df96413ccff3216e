"""The flat start: estimating the first Gaussians from transcripts alone, by Baum-Welch."""

from functools import partial
from typing import NamedTuple

import numpy as np

from measureprop.hmm.lattice import N_STATES, Lattice, forward_backward
from measureprop.speech.alignment.broad_classes import classify_phones, guess_class_statistics
from measureprop.speech.alignment.gaussians import (
    Gaussians,
    expand_features,
    pool_by_phone,
    smooth_statistics,
)
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.alignment.paths import MAX_CELLS
from measureprop.speech.recording import Piece, Recording

# These are the acoustic scales of the ten iterations. They rise, as in deterministic annealing. In
# the first six, the three states of each phone are tied to one Gaussian.
TIED_SCALES, UNTIED_SCALES = np.linspace(0.05, 0.2, 6), np.linspace(0.2, 0.3, 4)
VARIANCE_PSEUDO_COUNT = 50  # frames with the pooled variance, for each state
GUESS_PSEUDO_COUNT = 10  # frames with the statistics of its broad class, for each state
MAX_SAMPLE_FRAMES = 90_000  # The flat start uses about 15 minutes of the corpus.
# A piece is split into windows of 15 s if it lasts over 2 minutes, or has too many frames x arcs.
MAX_WHOLE_FRAMES, MAX_WHOLE_CELLS = 12_000, MAX_CELLS // 3
WINDOW_FRAMES = 1500
SLACK_FRAMES = 7500  # A window's words may be spoken up to 75 s earlier or later than expected.
N_WINDOWS = 8  # at each end of a long piece
# If the filler is allowed, it has this cost for each use and this bonus for each frame, in nats.
FILLER_COST, FILLER_BONUS = 3.0, 2.0


class _Utterance(NamedTuple):
    frames: np.ndarray
    lattice: Lattice
    is_window: bool  # A window's lattice has spare words, so a path may start and end anywhere.


def _needs_windows(piece: Piece, lexicon: Lexicon) -> bool:
    if piece.n_frames <= WINDOW_FRAMES or piece.n_frames > MAX_WHOLE_FRAMES:
        return piece.n_frames > MAX_WHOLE_FRAMES
    return piece.n_frames * len(lexicon.lattice(piece).phone) >= MAX_WHOLE_CELLS


def _split_into_windows(piece: Piece) -> list[Piece]:
    """Split a long piece into windows, each with all the words that might be spoken in it.

    Only the windows near the two ends are returned. Further in, a word's position in the text says
    too little about its time.
    """
    starts = np.arange(0, piece.n_frames - WINDOW_FRAMES + 1, WINDOW_FRAMES)
    if len(starts) > 2 * N_WINDOWS:
        starts = np.append(starts[:N_WINDOWS], starts[-N_WINDOWS:])
    windows = []
    for start in starts.tolist():
        reach = np.array([start - SLACK_FRAMES, start + WINDOW_FRAMES + SLACK_FRAMES])
        first, stop = np.maximum(reach * len(piece.words) // piece.n_frames, 0)
        frames = slice(piece.frames.start + start, piece.frames.start + start + WINDOW_FRAMES)
        windows.append(piece._replace(frames=frames, words=piece.words[first:stop]))
    return windows


def _sample_utterances(
    corpus: list[Recording], lexicon: Lexicon, allows_filler: bool
) -> list[_Utterance]:
    """Sample pieces, or windows of the long ones, evenly from the corpus."""
    parts = [
        (recording, part, part is not piece)
        for recording in corpus
        for piece in recording.pieces
        for part in (_split_into_windows(piece) if _needs_windows(piece, lexicon) else [piece])
        if part.n_frames
    ]
    n_frames = sum(part.n_frames for _, part, _ in parts)
    utterances = []
    for recording, part, is_window in parts[:: n_frames // MAX_SAMPLE_FRAMES + 1]:
        cost = FILLER_COST if allows_filler and not is_window else None
        lattice = lexicon.lattice(part, outer_filler_cost=cost)
        if part.n_frames * len(lattice.phone) < MAX_WHOLE_CELLS:
            utterances.append(_Utterance(recording.cepstra[part.frames], lattice, is_window))
    return utterances


def flat_start(
    corpus: list[Recording],
    lexicon: Lexicon,
    labelled: np.ndarray,
    self_loop: np.ndarray,
    allows_filler: bool,
    n_threads: int,
) -> Gaussians | None:
    """Train Gaussians from broad classes. Returns None if no piece is small enough to search.

    `labelled` holds the statistics of any labelled frames. With `allows_filler`, there may be
    untranscribed speech before and after each text.
    """
    utterances = _sample_utterances(corpus, lexicon, allows_filler)
    if not utterances:
        return None
    classes = classify_phones(lexicon.phones, lexicon.pause)
    guess = guess_class_statistics(np.vstack([one.frames for one in utterances]), classes)
    gaussians = Gaussians.fit(labelled + 100 * guess, VARIANCE_PSEUDO_COUNT)
    prior = labelled + GUESS_PSEUDO_COUNT * guess

    def expect_statistics(gaussians: Gaussians, scale: float, utterance: _Utterance) -> np.ndarray:
        frames, lattice, is_window = utterance
        likelihoods = np.exp(scale * np.maximum(gaussians.log_likelihoods(frames), -100))
        filler = likelihoods.mean(axis=1, keepdims=True).repeat(N_STATES, axis=1)
        filler *= np.exp(scale * FILLER_BONUS * allows_filler)
        bins = N_STATES * lattice.phone[:, None] + np.arange(N_STATES)
        likelihoods = np.hstack([likelihoods, filler]).astype(np.float32)
        posteriors = forward_backward(lattice, likelihoods, self_loop, bins, is_window)
        sums = np.zeros_like(labelled)
        sums[: posteriors.shape[1]] = posteriors[:, : len(sums)].T @ expand_features(frames)
        return sums

    for iteration, scale in enumerate([*TIED_SCALES, *UNTIED_SCALES]):
        e_step = partial(expect_statistics, gaussians, scale)
        statistics = sum(map_in_parallel(e_step, utterances, n_threads), prior)
        if iteration < len(TIED_SCALES):
            statistics = pool_by_phone(statistics)
        statistics = smooth_statistics(statistics, lexicon.families[:-1], classes)
        gaussians = Gaussians.fit(statistics, VARIANCE_PSEUDO_COUNT)
    return gaussians
