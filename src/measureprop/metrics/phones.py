"""Scoring decoded segments on test utterances."""

from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from measureprop.core.calibration import calibration_error
from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.features.framing import STEP_SECONDS
from measureprop.metrics.confusion import guesses, scored_classes
from measureprop.speech.decoding import sequences

BOUNDARY_SECONDS = 0.02
EDITS = {"replace": "substituted", "delete": "deleted", "insert": "inserted"}


@dataclass(frozen=True)
class PhoneScores:
    """The scores over all phones, and the columns of a table with a row for each phone."""

    metrics: dict[str, float]
    table: dict[str, np.ndarray]


def _segment_confidence(posterior: Posterior, rows: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Return, for each frame, the mean confidence of its segment."""
    segment = np.cumsum(sequences.segment_starts(rows, posterior.best(rows), follows))
    sums = np.bincount(segment, posterior.confidence(rows))
    return sums[segment] / np.bincount(segment)[segment]


def _edit_counts(
    pairs: list[tuple[np.ndarray, np.ndarray]], n_phones: int
) -> dict[str, np.ndarray]:
    counts = {name: np.zeros(n_phones, int) for name in ("segments", *EDITS.values())}
    for truth, guess in pairs:
        true_phones, guessed_phones = sequences.spelled(truth), sequences.spelled(guess)
        counts["segments"] += np.bincount(true_phones, minlength=n_phones)
        for edit in Levenshtein.editops(true_phones, guessed_phones):
            is_extra = edit.tag == "insert"
            phone = guessed_phones[edit.dest_pos] if is_extra else true_phones[edit.src_pos]
            counts[EDITS[edit.tag]][phone] += 1
    return counts


def _boundary_f1(pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
    tolerance = round(BOUNDARY_SECONDS / STEP_SECONDS)
    both = [(sequences.boundaries(truth), sequences.boundaries(guess)) for truth, guess in pairs]
    n_found = sum(sequences.n_matched(true, guessed, tolerance) for true, guessed in both)
    n_all = sum(len(true) + len(guessed) for true, guessed in both)
    return 2 * n_found / n_all if n_all else 1.0


def score_phones(
    decoded: Posterior, dataset: Dataset, labels: np.ndarray, follows: np.ndarray
) -> PhoneScores:
    """Score the rows whose class code in `labels` is not -1."""
    phones, folded = scored_classes(dataset)
    rows = np.flatnonzero(labels >= 0)
    truth = folded[labels[rows]]
    unfolded = guesses(decoded, dataset, rows)
    guess = folded[unfolded]
    is_right = truth == guess
    lengths = [run.stop - run.start for run in sequences.runs(follows, labels >= 0)]
    ends = np.cumsum(lengths)[:-1]
    pairs = list(zip(np.split(truth, ends), np.split(guess, ends), strict=True))

    counts = _edit_counts(pairs, len(phones))
    n_edits = sum(counts[name].sum() for name in EDITS.values())
    metrics = {
        "decoded_accuracy": float(is_right.mean()),
        "phone_error_rate": float(n_edits / counts["segments"].sum()),
        "boundary_f1": _boundary_f1(pairs),
    }
    if decoded.has_probabilities:
        confidence = _segment_confidence(decoded, rows, follows)
        # A confidence speaks of its own label, and not of the class that it is scored as.
        metrics["calibration_error"] = calibration_error(confidence, unfolded == labels[rows])

    parts = truth, guess, truth[is_right]
    n_true, n_guessed, n_right = (np.bincount(part, minlength=len(phones)) for part in parts)
    with np.errstate(invalid="ignore"):
        recall, precision = (n_right / n_true).round(4), (n_right / n_guessed).round(4)
    table = {"phone": phones, "frames": n_true, "recall": recall, "precision": precision}
    return PhoneScores(metrics, table | counts)
