"""Adding the scores of decoded and aligned speech to a report."""

from typing import Any

import numpy as np

from measureprop.core.dataset import Dataset
from measureprop.core.posterior import Posterior
from measureprop.core.sequences import find_runs_overlapping
from measureprop.hmm.decoder import Decoder
from measureprop.runtime.progress import stage
from measureprop.speech.aligning import AlignedPosterior, mask_recordings
from measureprop.speech.alignment.aligner import AlignedCorpus
from measureprop.speech.decoding import decode, speech_origin
from measureprop.speech.phone_scores import make_phone_table, score_phones
from measureprop.workflow.report import Report


def score_segments(
    report: Report,
    posterior: Posterior,
    dataset: Dataset,
    labels: np.ndarray,
    decoder: Decoder | None,
    aligned: AlignedCorpus | None = None,
) -> Posterior | None:
    """Decode the test utterances as an export would, score them, and return the decoded frames.

    `labels` is -1 on all frames that are not tested. Recordings that have a transcript are scored
    a second time, with their aligned phones.
    """
    if not (labels >= 0).any():
        return None
    assert dataset.follows is not None
    origin = speech_origin(dataset)
    utterances = find_runs_overlapping(dataset.follows, labels >= 0)
    decoded = decode(posterior, decoder, origin, utterances)
    with stage("decode"):
        scores = score_phones(decoded, dataset, labels, origin.pause)
    for name, ratio in scores.ratios.items():
        report.add_ratio(name, ratio)
    if scores.calibration_error is not None:
        report.metrics.setdefault("calibration_error", scores.calibration_error)
    report.phone_counts = scores.counts + report.phone_counts
    report.phones = make_phone_table(report.phone_counts)

    if aligned is not None:
        transcribed = np.where(mask_recordings(dataset, aligned.recordings), labels, -1)
        if (transcribed >= 0).any():
            answers = AlignedPosterior(decoded, aligned, dataset)
            scores = score_phones(answers, dataset, transcribed, origin.pause)
            for name, ratio in scores.ratios.items():
                n_recordings = report.add_ratio(f"aligned_{name.removeprefix('decoded_')}", ratio)
                report.findings["aligned_test_groups"] = n_recordings
    return decoded


def count_transcripts(aligned: AlignedCorpus, wanted: list[int]) -> dict[str, Any]:
    """Count the transcripts by outcome. `wanted` lists the recordings that get labels."""
    with_phones = {index for index, recording in aligned.recordings.items() if recording.phones}
    n_aligned = len(with_phones & set(wanted))
    return {
        "transcripts": aligned.counts(),
        "exported": {"aligned": n_aligned, "decoded": len(wanted) - n_aligned},
        "only_aligned": 0 < n_aligned == len(wanted),
    }
