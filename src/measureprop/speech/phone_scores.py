"""Scoring decoded segments on test utterances."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein

from measureprop.core import sequences
from measureprop.core.calibration import calibration_error
from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.features.framing import STEP_SECONDS
from measureprop.metrics.confusion import (
    MIN_UNITS_FOR_CALIBRATION_ERROR,
    predicted_codes,
    scored_classes,
)
from measureprop.metrics.intervals import Ratio
from measureprop.speech.formats.phones import PAUSE_NAME

BOUNDARY_SECONDS = 0.02
EDITS = {"replace": "substituted", "delete": "deleted", "insert": "inserted"}


@dataclass(frozen=True)
class PhoneScores:
    """The scores over all phones, and counts of frames, segments and edits for each phone."""

    ratios: dict[str, Ratio]
    calibration_error: float | None
    counts: pd.DataFrame  # indexed by phone


def _segment_confidence(posterior: Posterior, rows: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Return, for each frame, the mean confidence of its segment."""
    segment = np.cumsum(sequences.mark_segment_starts(rows, posterior.best(rows), follows))
    sums = np.bincount(segment, posterior.confidence(rows))
    return sums[segment] / np.bincount(segment)[segment]


def _count_edits(
    truth: np.ndarray, guess: np.ndarray, is_pause: np.ndarray, by_phone: dict[str, np.ndarray]
) -> tuple[int, int]:
    """Count the edits and the true segments in one run of frames, leaving out the pauses.

    Both are also added to the counts `by_phone`.
    """
    true_phones, guessed_phones = (
        [phone for phone in sequences.collapse_repeats(labels) if not is_pause[phone]]
        for labels in (truth, guess)
    )
    np.add.at(by_phone["segments"], true_phones, 1)
    edits = Levenshtein.editops(true_phones, guessed_phones)
    for edit in edits:
        is_extra = edit.tag == "insert"
        phone = guessed_phones[edit.dest_pos] if is_extra else true_phones[edit.src_pos]
        by_phone[EDITS[edit.tag]][phone] += 1
    return len(edits), len(true_phones)


def _count_boundaries(truth: np.ndarray, guess: np.ndarray) -> tuple[int, int]:
    """Return the numerator and denominator of boundary F1: matched boundaries, and all."""
    true, guessed = sequences.find_boundaries(truth), sequences.find_boundaries(guess)
    n_pairs = sequences.count_matched_boundaries(
        true, guessed, round(BOUNDARY_SECONDS / STEP_SECONDS)
    )
    return 2 * n_pairs, len(true) + len(guessed)


def score_phones(
    decoded: Posterior, dataset: Dataset, labels: np.ndarray, pause: str
) -> PhoneScores:
    """Score the rows whose class code in `labels` is not -1. `pause` is the class of pauses."""
    follows, recordings = dataset.follows, dataset.groups
    assert follows is not None and recordings is not None
    phones, folded = scored_classes(dataset)
    is_pause = np.array([name == pause or bool(PAUSE_NAME.fullmatch(name)) for name in phones])
    rows = np.flatnonzero(labels >= 0)
    truth = folded[labels[rows]]
    unfolded = predicted_codes(decoded, dataset, rows)
    guess = folded[unfolded]
    is_right = truth == guess
    runs = sequences.find_runs(follows, labels >= 0)
    ends = np.cumsum([run.stop - run.start for run in runs])[:-1]
    pairs = list(zip(np.split(truth, ends), np.split(guess, ends), strict=True))

    by_phone = {name: np.zeros(len(phones), int) for name in ("segments", *EDITS.values())}
    by_run = {
        "phone_error_rate": [_count_edits(*pair, is_pause, by_phone) for pair in pairs],
        "segment_error_rate": [
            (sequences.edit_distance(*pair), len(sequences.collapse_repeats(pair[0])))
            for pair in pairs
        ],
        "boundary_f1": [_count_boundaries(*pair) for pair in pairs],
    }
    of_run = np.unique(recordings[[run.start for run in runs]], return_inverse=True)[1]
    ratios = {"decoded_accuracy": Ratio.of_rows(is_right, recordings[rows])}
    for name, counted in by_run.items():
        ratio = Ratio(*(np.bincount(of_run, column) for column in zip(*counted, strict=True)))
        if ratio.totals.any():
            ratios[name] = ratio

    error = None
    if decoded.has_probabilities and by_phone["segments"].sum() >= MIN_UNITS_FOR_CALIBRATION_ERROR:
        confidence = _segment_confidence(decoded, rows, follows)
        # A confidence refers to the predicted class itself, and not to the class it is folded into.
        error = calibration_error(confidence, unfolded == labels[rows])

    frames = {"frames": truth, "guessed": guess, "right": truth[is_right]}
    by_phone |= {name: np.bincount(part, minlength=len(phones)) for name, part in frames.items()}
    return PhoneScores(ratios, error, pd.DataFrame(by_phone, index=phones))


def make_phone_table(counts: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the columns of phones.csv, from the `counts` of `PhoneScores`."""
    columns = {
        "phone": counts.index,
        "frames": counts.frames,
        "recall": (counts.right / counts.frames).round(4),
        "precision": (counts.right / counts.guessed).round(4),
        **{name: counts[name] for name in ("segments", *EDITS.values())},
    }
    return {name: column.to_numpy() for name, column in columns.items()}
