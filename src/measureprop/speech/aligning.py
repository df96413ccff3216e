"""Aligning a corpus's transcripts, and using the aligned frames as labels and as answers."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, Dataset
from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import ALL_ROWS, Index, to_row_numbers
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.speech.alignment import training
from measureprop.speech.alignment.aligner import AlignedCorpus, AlignedSpeech, Aligner
from measureprop.speech.alignment.boundaries import fit_boundaries
from measureprop.speech.alignment.doubts import Verdict
from measureprop.speech.alignment.spelling import explain_letters
from measureprop.speech.corpus.files import format_file_list
from measureprop.speech.corpus.origin import speech_origin
from measureprop.utils.checks import InputError, setting

logger = logging.getLogger(__name__)


def _find_recordings(dataset: Dataset, rows: np.ndarray) -> set[int]:
    """Return the indices of the recordings that hold any row of this mask."""
    assert dataset.groups is not None
    return set(np.unique(dataset.groups[rows]).tolist())


def list_aligned_phones(aligned: AlignedCorpus) -> np.ndarray:
    """Return the distinct phones that occur in the alignments, sorted."""
    names = {phone.label for one in aligned.recordings.values() for phone in one.phones}
    return np.array(sorted(names), str)


def _label_frames(
    alignments: dict[int, AlignedSpeech], dataset: Dataset, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `classes` of each frame's aligned phone, or -1, and its confidence."""
    code_of = {name: code for code, name in enumerate(classes.tolist())}
    codes = np.full(len(dataset.labels), -1, np.int32)
    confidence = np.zeros(len(codes), np.float32)
    for index, aligned in alignments.items():
        recording = speech_origin(dataset).recordings[index]
        for phone in aligned.phones:
            frames = recording.frames_in((phone.start, phone.end))
            # The phone that stands in for an unseen letter may not be among the classes.
            codes[recording.frames][frames] = code_of.get(phone.label, -1)
            confidence[recording.frames][frames] = phone.confidence
    return codes, confidence


def add_aligned_labels(
    aligned: AlignedCorpus, dataset: Dataset, y: np.ndarray
) -> tuple[Dataset, np.ndarray]:
    """Return the data set and the labels `y`, with the aligned frames added to both.

    Held-out recordings get no labels, so that the method is scored as it works on recordings
    without a text. Doubted transcripts never give labels, and unchecked ones only if `y` has none.
    """
    held_out = _find_recordings(dataset, np.isin(dataset.split, (DEV, TEST, SPARE)) & (y < 0))
    verdicts = {Verdict.TRUSTED} if (y >= 0).any() else {Verdict.TRUSTED, Verdict.UNCHECKED}
    usable = {
        index: one
        for index, one in aligned.recordings.items()
        if one.verdict in verdicts and index not in held_out
    }
    codes = _label_frames(usable, dataset, dataset.classes)[0]
    for recording in speech_origin(dataset).recordings:
        codes[recording.frames][recording.mark_overlaps()] = -1
    is_added = (codes >= 0) & (y < 0)
    if not (is_added | (y >= 0)).any():
        worst = aligned.doubts_frame().drop_duplicates("recording")
        problems = format_file_list(list(worst.recording + ": " + worst.problem))
        raise InputError(
            f"No recording has labels, and no transcript could be used:{problems}\n"
            "Check that the texts belong to these recordings. If they do, mark the utterances in "
            "a tier, or label a few recordings."
        )
    labels = np.where(is_added, codes, dataset.labels)
    split = np.where(is_added, np.int8(POOL), dataset.split)
    return replace(dataset, labels=labels, split=split), np.where(is_added, codes, y)


def train_and_align(
    task: Task,
    y: np.ndarray,
    previous: AlignedCorpus | None,
    previous_aligner: Aligner | None,
    *,
    is_final: bool,
) -> tuple[Aligner, AlignedCorpus] | tuple[None, None]:
    """Train an aligner on the labels `y` and the transcripts, and align the corpus with it.

    The fit that is scored needs exact alignments only of the held-out recordings. The final fit
    also needs them of the recordings that are exported, and calibrates its confidences on the dev
    recordings of the `previous` alignment. Without usable transcripts, both results are None.
    """
    dataset, origin, n_threads = task.dataset, speech_origin(task.dataset), task.runtime.n_threads
    if origin.text is None:
        return None, None
    with stage("align"):
        held_out = _find_recordings(dataset, (dataset.labels >= 0) & (y < 0))
        exported = set(origin.wanted)
        text = origin.text.limit_timing(held_out - exported if is_final else held_out, exported)
        corpus = origin.keep_given_segments(text.recordings, y)
        needs_g2p = not (text.lexicon.is_phonetic or text.lexicon.dictionary or text.lexicon.table)
        lexicon = training.fit_g2p(text.lexicon, corpus) if needs_g2p else text.lexicon
        if lexicon is None:
            if is_final:
                logger.warning(
                    "The transcripts are not used, as no labelled recording shows how their "
                    "letters sound. Transcribe a few of the labelled recordings, or give %s.",
                    setting("dataset.dictionary"),
                )
            return None, None
        earlier = previous_aligner.boundaries if previous_aligner else None
        boundaries = fit_boundaries(corpus, lexicon, task.seed, earlier)
        aligner, mismatches = training.train_aligner(
            corpus, lexicon, boundaries, n_threads, text.is_canonical
        )
        if previous is not None:
            dev = previous.recordings.keys() & _find_recordings(dataset, dataset.split == DEV)
            pairs = [(text.recordings[index], previous.recordings[index]) for index in sorted(dev)]
            weights = training.fit_confidence_weights(aligner, pairs)
            aligner = replace(aligner, confidence_weights=weights)
        aligned = text.align(
            aligner,
            held_out | exported if is_final else held_out,
            roughly=exported,
            mismatches=mismatches,
            min_duration=origin.min_duration,
            n_threads=n_threads,
        )
    comm = task.runtime.comm  # All ranks take rank 0's result, as processors may round differently.
    return aligner.without_folds(), comm.bcast(aligned) if comm is not None else aligned


def count_transcripts(aligned: AlignedCorpus, wanted: list[int]) -> dict[str, Any]:
    """Count the transcripts by outcome. `wanted` lists the recordings that get labels."""
    with_phones = {index for index, recording in aligned.recordings.items() if recording.phones}
    n_aligned = len(with_phones & set(wanted))
    return {
        "transcripts": aligned.counts(),
        "exported": {"aligned": n_aligned, "decoded": len(wanted) - n_aligned},
        "only_aligned": 0 < n_aligned == len(wanted),
    }


def align_new_recordings(
    aligner: Aligner | None, dataset: Dataset, runtime: Runtime
) -> AlignedCorpus | None:
    """Align new recordings. A dictionary that comes with them adds to the model's."""
    origin = speech_origin(dataset)
    if (text := origin.text) is None:
        return None
    if aligner is None:
        logger.warning("The model was fitted without transcripts, so it doesn't use these.")
        return None
    if text.is_canonical and aligner.second_search.departures:
        aligner = aligner.with_second_search(replace(aligner.second_search, departures=None))
    lexicon = aligner.lexicon.merge(text.lexicon)
    if lexicon.letters_are_phones:
        logger.warning("%s", explain_letters())
    if not lexicon.is_phonetic:
        text = text.retokenise(lexicon.vocabulary)
    with stage("align"):
        aligned = text.align(
            replace(aligner, lexicon=lexicon),
            range(len(text.recordings)),
            min_duration=origin.min_duration,
            n_threads=runtime.n_threads,
        )
    return replace(aligned, is_training=False)


class AlignedPosterior(PosteriorView):
    """A method's posterior, in which the phones of aligned transcripts replace its own."""

    def __init__(self, source: Posterior, aligned: AlignedCorpus, dataset: Dataset) -> None:
        new_phones = np.setdiff1d(list_aligned_phones(aligned), source.classes)
        classes = np.append(source.classes, new_phones)
        self._codes, self._confidence = _label_frames(aligned.recordings, dataset, classes)
        is_aligned = self._codes >= 0
        super().__init__(source, classes)
        self.reached = source.reached | is_aligned

    def best(self, rows: Index = ALL_ROWS) -> np.ndarray:
        numbers = to_row_numbers(rows, len(self))
        best = self._codes[numbers]
        best[best < 0] = self._source.best(numbers[best < 0])
        return best

    def probabilities(self, rows: Index = ALL_ROWS) -> np.ndarray:
        """Give an aligned phone its confidence, and divide the rest as the method would."""
        numbers = to_row_numbers(rows, len(self))
        table = self._source.probabilities(numbers)
        table = np.pad(table, ((0, 0), (0, len(self.classes) - table.shape[1])))
        at = np.flatnonzero(self._codes[numbers] >= 0)
        codes, confidence = self._codes[numbers[at]], self._confidence[numbers[at]]
        others = (table[at] + 1e-6) * (codes[:, None] != np.arange(len(self.classes)))
        table[at] = others * ((1 - confidence) / others.sum(axis=1))[:, None]
        table[at, codes] = confidence
        return table

    def scores(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return self.probabilities(rows)

    def log_odds(self, rows: Index = ALL_ROWS) -> np.ndarray:
        return Posterior.log_odds(self, rows)
