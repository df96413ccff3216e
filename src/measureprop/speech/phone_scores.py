"""Scoring the decoded and the aligned phones of test utterances."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein

from measureprop.core import sequences
from measureprop.core.calibration import calibration_error
from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.hmm.decoder import Decoder
from measureprop.metrics.confusion import (
    MIN_UNITS_FOR_CALIBRATION_ERROR,
    predicted_codes,
    scored_classes,
)
from measureprop.metrics.intervals import Ratio
from measureprop.runtime.progress import stage
from measureprop.speech.aligning import AlignedPosterior
from measureprop.speech.alignment.aligner import AlignedCorpus
from measureprop.speech.corpus.origin import speech_origin
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.retiming import Retimer
from measureprop.workflow.report import Report

BOUNDARY_TOLERANCE_FRAMES = 2  # A boundary counts as found if it is within 20 ms of a true one.
EDITS = {"replace": "substituted", "delete": "deleted", "insert": "inserted"}


class PhoneScores(NamedTuple):
    """The scores over all phones, and counts of frames, segments and edits for each phone."""

    ratios: dict[str, Ratio]
    calibration_error: float | None
    counts: pd.DataFrame  # indexed by phone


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
    n_pairs = sequences.count_matched_boundaries(true, guessed, BOUNDARY_TOLERANCE_FRAMES)
    return 2 * n_pairs, len(true) + len(guessed)


def score_phones(
    decoded: Posterior, dataset: Dataset, labels: np.ndarray, pause: str
) -> PhoneScores:
    """Score the rows whose class code in `labels` is not -1. `pause` is the class of pauses."""
    follows, recordings = dataset.follows, dataset.groups
    assert follows is not None and recordings is not None
    phones, folded = scored_classes(dataset)  # TIMIT's 48 classes are folded into 39 phones.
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
    recording_of_run = np.unique(recordings[[run.start for run in runs]], return_inverse=True)[1]
    ratios = {"decoded_accuracy": Ratio.of_rows(is_right, recordings[rows])}
    for name, counted in by_run.items():  # The independent units of a score are the recordings.
        ratio = Ratio(*(np.bincount(recording_of_run, part) for part in np.transpose(counted)))
        if ratio.totals.any():
            ratios[name] = ratio

    error = None
    if decoded.has_probabilities and by_phone["segments"].sum() >= MIN_UNITS_FOR_CALIBRATION_ERROR:
        segment = np.cumsum(sequences.mark_segment_starts(rows, decoded.best(rows), follows))
        sums = np.bincount(segment, decoded.confidence(rows))
        confidence = sums[segment] / np.bincount(segment)[segment]  # the mean over each segment
        # A confidence refers to the predicted class itself, and not to the class it is folded into.
        error = calibration_error(confidence, unfolded == labels[rows])

    frames = {"frames": truth, "guessed": guess, "right": truth[is_right]}
    by_phone |= {name: np.bincount(part, minlength=len(phones)) for name, part in frames.items()}
    return PhoneScores(ratios, error, pd.DataFrame(by_phone, index=phones))


def score_segments(
    report: Report,
    posterior: Posterior,
    dataset: Dataset,
    labels: np.ndarray,
    decoder: Decoder | None,
    retimer: Retimer | None,
    aligned: AlignedCorpus | None = None,
) -> Posterior | None:
    """Decode the test utterances as an export would, score them, and return the decoded frames.

    `labels` is -1 on all frames that are not tested. Recordings that have a transcript are scored
    a second time, with their aligned phones.
    """
    if not (labels >= 0).any():
        return None
    assert dataset.follows is not None and dataset.groups is not None
    origin = speech_origin(dataset)
    utterances = sequences.find_runs_overlapping(dataset.follows, labels >= 0)
    decoded = origin.decode(posterior, decoder, utterances)
    if retimer:
        tested = np.unique(dataset.groups[labels >= 0]).tolist()
        decoded = retimer.apply(decoded, origin, tested, whole=True)[0]
    with stage("decode"):
        scores = score_phones(decoded, dataset, labels, origin.pause)
    for name, ratio in scores.ratios.items():
        report.add_ratio(name, ratio)
    if scores.calibration_error is not None:
        report.metrics.setdefault("calibration_error", scores.calibration_error)
    counts = report.phone_counts = scores.counts + report.phone_counts
    columns = {
        "phone": counts.index,
        "frames": counts.frames,
        "recall": (counts.right / counts.frames).round(4),
        "precision": (counts.right / counts.guessed).round(4),
        **{name: counts[name] for name in ("segments", *EDITS.values())},
    }
    report.phones = {name: column.to_numpy() for name, column in columns.items()}

    if aligned is not None:
        score_aligned(report, decoded, dataset, labels, aligned)
    return decoded


def score_aligned(
    report: Report, decoded: Posterior, dataset: Dataset, labels: np.ndarray, aligned: AlignedCorpus
) -> None:
    """Score the tested recordings that have a transcript. `decoded` fills in between the words."""
    assert dataset.groups is not None
    transcribed = np.where(np.isin(dataset.groups, list(aligned.recordings)), labels, -1)
    if (transcribed >= 0).any():
        answers = AlignedPosterior(decoded, aligned, dataset)
        scores = score_phones(answers, dataset, transcribed, speech_origin(dataset).pause)
        for name, ratio in scores.ratios.items():
            n_recordings = report.add_ratio(f"aligned_{name.removeprefix('decoded_')}", ratio)
            report.findings["aligned_test_groups"] = n_recordings
