"""Choosing a decoder's settings on labels that the method did not see."""

from dataclasses import replace

import numpy as np

from measureprop.core.calibration import fit_weights, turns_against_the_method, views_of
from measureprop.core.posterior import Posterior
from measureprop.core.sequences import (
    collapse_repeats,
    edit_distance,
    find_runs,
    mark_segment_starts,
)
from measureprop.hmm.decoder import Decoder, Phonotactics

SCALES = (0.3, 0.5, 0.8, 1.3)
BALANCES = (0.0, 0.3, 0.6, 0.9)
# Of `views_of`: they keep the method's ranking of the classes, whatever the scale of its answers.
SAFE_WEIGHTS = np.array([0, 0.4, 0.9, 0])
ENOUGH_SEGMENTS = 100
MIN_RUN = 20
MIN_RUN_FRAMES = 500
MAX_RUN = 2000
MAX_RUN_FRAMES = 20_000
MAX_WEIGHED_VALUES = 100_000  # rows x classes; a handful of weights needs no more


def _every(n_rows: int, n_classes: int) -> slice:
    """Return a slice that takes an even sample."""
    return slice(None, None, max(1, n_rows // max(MAX_WEIGHED_VALUES // n_classes, 500)))


def _spans(follows: np.ndarray, is_held_out: np.ndarray) -> list[slice]:
    """Choose runs of frames to decode, spread over all the held-out recordings."""
    pieces = [
        slice(start, min(start + MAX_RUN, run.stop))
        for run in find_runs(follows, is_held_out)
        for start in range(run.start, run.stop - MIN_RUN + 1, MAX_RUN)
    ]
    n_frames = sum(piece.stop - piece.start for piece in pieces)
    return pieces[:: -(-n_frames // MAX_RUN_FRAMES)] if n_frames >= MIN_RUN_FRAMES else []


def _frame_weights(
    posterior: Posterior, phonotactics: Phonotactics, held_out: np.ndarray, follows: np.ndarray
) -> np.ndarray:
    """Fit the calibration, drawn towards safe weights where few segments are held out.

    The frames of a segment are so alike that they count as one observation.
    """
    rows = np.flatnonzero(held_out >= 0)
    n_segments = np.count_nonzero(mark_segment_starts(rows, held_out[rows], follows))
    rows = rows[_every(len(rows), len(posterior.classes))]
    views = views_of(posterior.log_odds(rows), np.log(phonotactics.prior))
    fitted = fit_weights(views, held_out[rows])
    if turns_against_the_method(views, fitted):
        return SAFE_WEIGHTS
    trust = min(n_segments / ENOUGH_SEGMENTS, 1) ** 2
    return trust * fitted + (1 - trust) * SAFE_WEIGHTS


def fit_decoder(
    posterior: Posterior,
    phonotactics: Phonotactics,
    held_out: np.ndarray,
    follows: np.ndarray,
    shortest: int,
) -> Decoder:
    """Choose the settings on `held_out`, which indexes `posterior.classes` and is else -1."""
    n_classes = len(posterior.classes)
    weights = _frame_weights(posterior, phonotactics, held_out, follows)
    usual = Decoder(phonotactics=phonotactics, frame_weights=weights)
    spans = _spans(follows, held_out >= 0)
    if not spans:
        return usual

    n_states = int(np.clip(shortest, 1, MIN_RUN))
    calibrated = [usual.calibrated(posterior.log_odds(span)) for span in spans]
    truths = [held_out[span] for span in spans]
    truth = np.concatenate(truths)
    n_segments = sum(len(collapse_repeats(labels)) for labels in truths)

    def errors(decoder: Decoder) -> float:
        """The share of wrong frames plus the phone error rate."""
        guesses = [decoder.path(frames, n_states) // n_states for frames in calibrated]
        n_edits = sum(map(edit_distance, truths, guesses))
        return np.mean(np.concatenate(guesses) != truth) + n_edits / n_segments

    best = min((replace(usual, scale=scale) for scale in SCALES), key=errors)
    best = min((replace(best, balance=balance) for balance in BALANCES), key=errors)
    views = np.concatenate([best.sequence_views(frames, n_states) for frames in calibrated], axis=1)
    sample = _every(len(truth), n_classes)
    return replace(best, sequence_weights=fit_weights(views[:, sample], truth[sample]))
