"""Tuning a decoder on held-out labels, which the classifier was not trained on."""

from dataclasses import replace

import numpy as np

from measureprop.core.calibration import fit_weights, reverses_ranking, stack_features
from measureprop.core.posterior import Posterior
from measureprop.core.sequences import (
    collapse_repeats,
    edit_distance,
    find_runs,
    mark_segment_starts,
)
from measureprop.hmm.decoder import Decoder

# These are the candidate values of the decoder's two settings.
ACOUSTIC_SCALES = (0.3, 0.5, 0.8, 1.3)
PRIOR_EXPONENTS = (0.0, 0.3, 0.6, 0.9)
# These calibration weights keep the classifier's ranking of the classes, whatever the scale of its
# scores. The fitted weights are shrunk towards them if under 100 segments are held out.
DEFAULT_WEIGHTS = np.array([0, 0.4, 0.9, 0])
FULL_WEIGHT_SEGMENTS = 100
# The settings are tuned by decoding runs of 20 to 2,000 held-out frames, which total at most about
# 20,000 frames. If they total under 500, the defaults are kept.
MIN_RUN_FRAMES, MAX_RUN_FRAMES = 20, 2000
MIN_TOTAL_FRAMES, MAX_TOTAL_FRAMES = 500, 20_000
MAX_SAMPLE_VALUES = 100_000  # This bounds rows x classes in the sample that weights are fitted on.


def _even_sample(n_rows: int, n_classes: int) -> slice:
    """Return a slice of evenly spaced rows, which are enough to fit a few weights."""
    return slice(None, None, max(1, n_rows // max(MAX_SAMPLE_VALUES // n_classes, 500)))


def _choose_runs(follows: np.ndarray, is_held_out: np.ndarray) -> list[slice]:
    """Choose runs of frames to decode, spread over all the held-out recordings."""
    chunks = [
        slice(start, min(start + MAX_RUN_FRAMES, run.stop))
        for run in find_runs(follows, is_held_out)
        for start in range(run.start, run.stop - MIN_RUN_FRAMES + 1, MAX_RUN_FRAMES)
    ]
    n_frames = sum(chunk.stop - chunk.start for chunk in chunks)
    return chunks[:: -(-n_frames // MAX_TOTAL_FRAMES)] if n_frames >= MIN_TOTAL_FRAMES else []


def _fit_frame_weights(
    posterior: Posterior, prior: np.ndarray, held_out: np.ndarray, follows: np.ndarray
) -> np.ndarray:
    """Fit the calibration of single frames, shrunk towards the defaults if labels are few.

    The frames of a segment are so strongly correlated that they count as one observation.
    """
    rows = np.flatnonzero(held_out >= 0)
    n_segments = np.count_nonzero(mark_segment_starts(rows, held_out[rows], follows))
    rows = rows[_even_sample(len(rows), len(posterior.classes))]
    views = stack_features(posterior.log_odds(rows), np.log(prior))
    fitted = fit_weights(views, held_out[rows])
    if reverses_ranking(views, fitted):
        return DEFAULT_WEIGHTS
    fitted_share = min(n_segments / FULL_WEIGHT_SEGMENTS, 1) ** 2
    return fitted_share * fitted + (1 - fitted_share) * DEFAULT_WEIGHTS


def fit_decoder(
    posterior: Posterior,
    untuned: Decoder,
    held_out: np.ndarray,
    follows: np.ndarray,
    min_frames: int,
) -> Decoder:
    """Tune a decoder. `held_out` has each row's index in `posterior.classes`, or -1 if unused."""
    n_classes = len(posterior.classes)
    weights = _fit_frame_weights(posterior, untuned.prior, held_out, follows)
    default = replace(untuned, frame_weights=weights)
    runs = _choose_runs(follows, held_out >= 0)
    if not runs:
        return default

    n_states = int(np.clip(min_frames, 1, MIN_RUN_FRAMES))
    calibrated = [default.calibrate(posterior.log_odds(run)) for run in runs]
    truths = [held_out[run] for run in runs]
    truth = np.concatenate(truths)
    n_segments = sum(len(collapse_repeats(labels)) for labels in truths)

    def measure_error(decoder: Decoder) -> float:
        """Return the sum of the frame error rate and the phone error rate."""
        paths = [decoder.viterbi(frames, n_states) for frames in calibrated]
        n_edits = sum(map(edit_distance, truths, paths))
        return np.mean(np.concatenate(paths) != truth) + n_edits / n_segments

    best = min((replace(default, acoustic_scale=s) for s in ACOUSTIC_SCALES), key=measure_error)
    best = min((replace(best, prior_exponent=e) for e in PRIOR_EXPONENTS), key=measure_error)
    views = np.concatenate([best.sequence_views(frames, n_states) for frames in calibrated], axis=1)
    sample = _even_sample(len(truth), n_classes)
    return replace(best, sequence_weights=fit_weights(views[:, sample], truth[sample]))
