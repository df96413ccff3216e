"""The flat start: estimating the first Gaussians from transcripts alone, by Baum-Welch.

A truly flat start only converges on many short utterances, whose ends constrain the alignment. One
long recording needs a first guess at how pauses, sibilants, vowels and all other phones sound.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from measureprop.hmm.lattice import N_STATES, Lattice, forward_backward
from measureprop.speech.alignment.gaussians import Gaussians, expand_features, pool_by_phone
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.alignment.paths import MAX_CELLS
from measureprop.speech.formats.phones import OTHER, PAUSE, SIBILANT, VOWEL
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
MIN_PAUSE_SHARE = 0.15  # At least the quietest 15% of the frames are taken for pauses.
SIBILANT_SHARE = 0.1  # The 10% with the most high-frequency energy are taken for sibilants.
VOWEL_SHARE = 0.47  # The loudest 47% of the frames outside pauses are taken for vowels.


class _Utterance(NamedTuple):
    frames: np.ndarray
    lattice: Lattice
    is_window: bool  # A window's lattice has spare words, so a path may start and end anywhere.


def _needs_windows(piece: Piece, lexicon: Lexicon) -> bool:
    if piece.n_frames <= WINDOW_FRAMES:
        return False
    is_long = piece.n_frames > MAX_WHOLE_FRAMES
    return is_long or piece.n_frames * len(lexicon.lattice(piece).phone) >= MAX_WHOLE_CELLS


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


def _measure_quiet_share(loudness: np.ndarray) -> float:
    """Return the share of the frames that lie below Otsu's threshold on the loudness."""
    sums = np.cumsum(np.sort(loudness - loudness.mean()), dtype=float)[:-1]
    shares = np.arange(1, len(loudness)) / len(loudness)
    return float(shares[np.argmax(sums**2 / (shares * (1 - shares)))]) if len(shares) else 0.0


def _guess_statistics(frames: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return for each state the mean statistics of the frames that sound like its broad class."""
    loudness, tilt = frames[:, 0], frames[:, 1]  # the first two cepstra
    pause_share = max(_measure_quiet_share(loudness), MIN_PAUSE_SHARE)
    frame_classes = np.select(
        [
            loudness <= np.quantile(loudness, pause_share),
            tilt <= np.quantile(tilt, SIBILANT_SHARE),
            loudness >= np.quantile(loudness, 1 - VOWEL_SHARE * (1 - pause_share)),
        ],
        [PAUSE, SIBILANT, VOWEL],
        default=OTHER,
    )
    sums = np.eye(4, dtype=np.float32)[frame_classes].T @ expand_features(frames)
    return np.repeat((sums / np.maximum(sums[:, :1], 1))[classes], N_STATES, axis=0)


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
    guess = _guess_statistics(np.vstack([u.frames for u in utterances]), lexicon.broad_classes)
    gaussians = Gaussians.fit(labelled + 100 * guess, VARIANCE_PSEUDO_COUNT)
    prior = labelled + GUESS_PSEUDO_COUNT * guess

    def run_e_step(gaussians: Gaussians, scale: float, utterance: _Utterance) -> np.ndarray:
        frames, lattice, is_window = utterance
        likelihoods = np.exp(scale * np.maximum(gaussians.log_likelihoods(frames), -100))
        # The filler's likelihood is the mean over all states.
        filler = likelihoods.mean(axis=1, keepdims=True).repeat(N_STATES, axis=1)
        filler *= np.exp(scale * FILLER_BONUS * allows_filler)
        bins = N_STATES * lattice.phone[:, None] + np.arange(N_STATES)
        likelihoods = np.hstack([likelihoods, filler]).astype(np.float32)
        posteriors = forward_backward(lattice, likelihoods, self_loop, bins, is_window)
        sums = np.zeros_like(labelled)
        sums[: posteriors.shape[1]] = posteriors[:, : len(sums)].T @ expand_features(frames)
        return sums

    for iteration, scale in enumerate([*TIED_SCALES, *UNTIED_SCALES]):
        e_step = partial(run_e_step, gaussians, scale)
        statistics = sum(map_in_parallel(e_step, utterances, n_threads), prior)
        if iteration < len(TIED_SCALES):
            statistics = pool_by_phone(statistics)
        gaussians = Gaussians.fit_smoothed(statistics, lexicon, VARIANCE_PSEUDO_COUNT)
    return gaussians
