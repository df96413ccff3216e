"""The flat start: estimating the first Gaussians from transcripts alone, by Baum-Welch.

A truly flat start only converges on many short utterances, whose ends constrain the alignment. One
long recording needs a first guess at how pauses, sibilants, vowels and all other phones sound.
Pauses are also detected by their energy alone. They anchor the text to the audio during training,
which matters most in a list of words.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy

from measureprop.hmm.lattice import N_STATES, Lattice, forward_backward
from measureprop.speech.alignment.gaussians import Gaussians, expand_features, pool_by_phone
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.parallel import map_in_parallel
from measureprop.speech.alignment.paths import MAX_CELLS
from measureprop.speech.formats.loudness import MEDIAN_FILTER_FRAMES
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
# A window's words may be spoken earlier or later than expected: by 5 s, plus a quarter of the time
# to the piece's nearer end. If the text may omit speech, the 5 s become 75 s.
MIN_SLACK_FRAMES, SLACK_SHARE, FILLER_SLACK_FRAMES = 500, 0.25, 7500
N_WINDOWS = 8  # at each end of a long piece
# If the filler is allowed, it has this cost for each use and this bonus for each frame, in nats.
FILLER_COST, FILLER_BONUS = 3.0, 2.0
MIN_PAUSE_SHARE = 0.15  # At least the quietest 15% of the frames are taken for pauses.
SIBILANT_SHARE = 0.1  # The 10% with the most high-frequency energy are taken for sibilants.
VOWEL_SHARE = 0.47  # The loudest 47% of the frames outside pauses are taken for vowels.

# A frame is well within a pause if the 12 frames on each side are quiet too. So a pause lasts at
# least 0.25 s, and its edges may still be weak sounds.
PAUSE_MARGIN = 12
# The inside of a longer pause is cut to 0.3 s, so that a word's position in the text predicts its
# position in the audio.
MAX_PAUSE_FRAMES = 30
MISPLACED_COST = 1.0  # in nats, for each frame of a phone in a pause, or of a pause elsewhere


class _Part(NamedTuple):
    """A piece with shortened pauses, or a window of a long one."""

    recording: Recording
    piece: Piece  # Its words are aligned, but `rows` replaces its frames.
    rows: np.ndarray  # the frames to use, counted from the recording's start
    is_pause: np.ndarray  # whether each of them lies well within a pause
    is_window: bool = False  # A window has spare words, so a path may start and end anywhere.


def _shorten_pauses(recording: Recording) -> Iterator[_Part]:
    """Find the pauses by their loudness, and yield each piece without the middle of long ones."""
    loudness = recording.cepstra[:, 0]
    is_quiet = loudness <= np.quantile(loudness, _measure_quiet_share(loudness))
    is_pause = scipy.ndimage.minimum_filter1d(
        scipy.ndimage.median_filter(is_quiet, MEDIAN_FILTER_FRAMES), 2 * PAUSE_MARGIN + 1
    )
    is_kept = ~scipy.ndimage.minimum_filter1d(is_pause, MAX_PAUSE_FRAMES + 1)
    for piece in recording.pieces:
        rows = piece.frames.start + np.flatnonzero(is_kept[piece.frames])
        yield _Part(recording, piece, rows, is_pause[rows])


def _penalise_misplaced(likelihoods: np.ndarray, is_pause: np.ndarray, pause: int) -> None:
    """Lower the phones' likelihoods within the pauses, and the pause's likelihood elsewhere.

    Otherwise the pause's model learns the closures of stops, and the text slips against the audio.
    """
    may_be_pause = scipy.ndimage.maximum_filter1d(is_pause, 2 * PAUSE_MARGIN + 1)
    may_be_pause[: 2 * PAUSE_MARGIN] = may_be_pause[-2 * PAUSE_MARGIN :] = True
    is_phone = np.arange(likelihoods.shape[1]) // N_STATES != pause
    is_misplaced = np.where(is_phone, is_pause[:, None], ~may_be_pause[:, None])
    likelihoods[is_misplaced] *= np.exp(-MISPLACED_COST)


def _needs_windows(part: _Part, lexicon: Lexicon) -> bool:
    n_frames = len(part.rows)
    if n_frames <= WINDOW_FRAMES:
        return False
    is_long = n_frames > MAX_WHOLE_FRAMES
    return is_long or n_frames * len(lexicon.lattice(part.piece).phone) >= MAX_WHOLE_CELLS


def _split_into_windows(part: _Part, min_slack: int) -> Iterator[_Part]:
    """Split a long piece into windows, each with all the words that might be spoken in it.

    Only the windows near the two ends are returned. Further in, a word's position in the text says
    too little about its time.
    """
    n_frames, words = len(part.rows), part.piece.words
    starts = np.linspace(0, n_frames - WINDOW_FRAMES, n_frames // WINDOW_FRAMES, dtype=int)
    if len(starts) > 2 * N_WINDOWS:
        starts = np.append(starts[:N_WINDOWS], starts[-N_WINDOWS:])
    for start in starts.tolist():
        slack = min_slack + int(SLACK_SHARE * min(start, n_frames - WINDOW_FRAMES - start))
        reach = np.array([start - slack, start + WINDOW_FRAMES + slack])
        first, stop = np.maximum(reach * len(words) // n_frames, 0)
        piece = part.piece._replace(words=words[first:stop])
        window = slice(start, start + WINDOW_FRAMES)
        yield _Part(part.recording, piece, part.rows[window], part.is_pause[window], is_window=True)


def _sample_utterances(
    corpus: list[Recording], lexicon: Lexicon, allows_filler: bool
) -> list[tuple[_Part, Lattice]]:
    """Sample pieces, or windows of the long ones, evenly from the corpus."""
    slack = FILLER_SLACK_FRAMES if allows_filler else MIN_SLACK_FRAMES
    parts: list[_Part] = []
    for part in chain.from_iterable(map(_shorten_pauses, corpus)):
        if len(part.rows):
            parts += _split_into_windows(part, slack) if _needs_windows(part, lexicon) else [part]
    utterances = []
    for part in parts[:: sum(len(part.rows) for part in parts) // MAX_SAMPLE_FRAMES + 1]:
        cost = FILLER_COST if allows_filler and not part.is_window else None
        lattice = lexicon.lattice(part.piece, outer_filler_cost=cost)
        if len(part.rows) * len(lattice.phone) < MAX_WHOLE_CELLS:
            utterances.append((part, lattice))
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
    sample = np.vstack([part.recording.cepstra[part.rows] for part, _ in utterances])
    guess = _guess_statistics(sample, lexicon.broad_classes)
    gaussians = Gaussians.fit(labelled + 100 * guess, VARIANCE_PSEUDO_COUNT)
    prior = labelled + GUESS_PSEUDO_COUNT * guess

    def run_e_step(
        gaussians: Gaussians, scale: float, utterance: tuple[_Part, Lattice]
    ) -> np.ndarray:
        (recording, _, rows, is_pause, is_window), lattice = utterance
        frames = recording.cepstra[rows]
        likelihoods = np.exp(scale * np.maximum(gaussians.log_likelihoods(frames), -100))
        _penalise_misplaced(likelihoods, is_pause, lexicon.pause)
        # The filler's likelihood is the mean over all states.
        filler = likelihoods.mean(axis=1, keepdims=True).repeat(N_STATES, axis=1)
        filler *= np.exp(scale * FILLER_BONUS * allows_filler)
        bins = N_STATES * lattice.phone[:, None] + np.arange(N_STATES)
        likelihoods = np.hstack([likelihoods, filler]).astype(np.float32)
        posteriors = forward_backward(lattice, likelihoods, self_loop, bins, is_window)
        posteriors[recording.mark_overlaps()[rows]] = 0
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
