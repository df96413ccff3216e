"""Aligning a corpus's transcripts, and using the aligned frames as labels and as answers."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, Dataset
from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import EVERY_ROW, Index, row_numbers
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.speech.alignment import training
from measureprop.speech.alignment.aligner import AlignedCorpus, Aligner, CorpusText
from measureprop.speech.alignment.doubts import Verdict
from measureprop.speech.corpus.output import SpeechOrigin
from measureprop.speech.decoding import speech_origin
from measureprop.speech.recording import Recording
from measureprop.utils.checks import setting

logger = logging.getLogger(__name__)


def _keep_given_segments(y: np.ndarray, origin: SpeechOrigin, text: CorpusText) -> list[Recording]:
    """Keep only the labelled segments whose frames are all given in `y`."""
    corpus = []
    for speech, start in zip(text.recordings, origin.store.offsets, strict=False):
        is_given = y[start : start + len(speech.centres)] >= 0
        given = [s for s in speech.given if is_given[speech.frames_in(s)].all()]
        corpus.append(replace(speech, given=given if is_given.any() else []))
    return corpus


def label_aligned_frames(aligned: AlignedCorpus, dataset: Dataset) -> tuple[np.ndarray, ...]:
    """Return the aligned phones, each row's index among them or -1, and that phone's confidence."""
    origin = speech_origin(dataset)
    text = origin.text
    assert text is not None
    phones = sorted({phone.label for one in aligned.recordings.values() for phone in one.phones})
    code_of = {phone: code for code, phone in enumerate(phones)}
    codes = np.full(len(dataset.labels), -1, np.int32)
    confidence = np.zeros(len(codes), np.float32)
    for index, recording in aligned.recordings.items():
        start, speech = origin.store.offsets[index], text.recordings[index]
        for phone in recording.phones:
            frames = speech.frames_in((phone.start, phone.end))
            codes[start:][frames], confidence[start:][frames] = code_of[phone.label], phone[3]
    return np.array(phones, str), codes, confidence


@dataclass(frozen=True)
class TrainingAlignment:
    """An aligner that was trained on the labels `given`, and its alignment of the corpus."""

    aligner: Aligner
    corpus: AlignedCorpus
    given: np.ndarray

    def add_labels(self, dataset: Dataset) -> tuple[Dataset, np.ndarray]:
        """Return the data set and the labels with the aligned frames added to them.

        Held-out recordings get none, so that the method is scored as on those without a text.
        Doubted transcripts never give labels. Unchecked ones do only if no labels were given.
        """
        phones, codes, _ = label_aligned_frames(self.corpus, dataset)
        held_out = _find_recordings(
            dataset, np.isin(dataset.split, (DEV, TEST, SPARE)) & (self.given < 0)
        )
        usable = (
            {Verdict.TRUSTED} if (self.given >= 0).any() else {Verdict.TRUSTED, Verdict.UNCHECKED}
        )
        doubted = {i for i, one in self.corpus.recordings.items() if one.verdict not in usable}
        # The phone that stands for an unseen letter is not a class, so its frames get no label.
        code_of = {name: code for code, name in enumerate(dataset.classes.tolist())}
        codes = np.array([*(code_of.get(phone, -1) for phone in phones), -1], np.int32)[codes]
        is_added = (codes >= 0) & (self.given < 0) & ~mask_recordings(dataset, held_out | doubted)
        labels = np.where(is_added, codes, dataset.labels)
        split = np.where(is_added, np.int8(POOL), dataset.split)
        return replace(dataset, labels=labels, split=split), np.where(is_added, codes, self.given)


def train_and_align(
    task: Task, y: np.ndarray, *, is_final: bool, previous: TrainingAlignment | None
) -> TrainingAlignment | None:
    """Train an aligner on the labels `y` and the transcripts, and align the corpus.

    The fit that is scored needs exact alignments only of the held-out recordings. The final fit
    also needs them of the recordings that are exported, and calibrates its confidences on the dev
    recordings of the `previous` alignment. Returns None if there are no usable transcripts.
    """
    dataset, origin, n_threads = task.dataset, speech_origin(task.dataset), task.runtime.n_threads
    if origin.text is None:
        return None
    with stage("align"):
        held_out = _find_recordings(dataset, (dataset.labels >= 0) & (y < 0))
        exported = set(origin.wanted)
        text = origin.text.limit_timing(held_out - exported if is_final else held_out, exported)
        corpus = _keep_given_segments(y, origin, text)
        needs_g2p = not (text.lexicon.is_phonetic or text.lexicon.dictionary)
        lexicon = training.fit_g2p(text.lexicon, corpus) if needs_g2p else text.lexicon
        if lexicon is None:
            if is_final:
                logger.warning(
                    "The transcripts are not used, as no labelled recording shows how their "
                    "letters sound. Transcribe a few of those, or give %s.",
                    setting("dataset.dictionary"),
                )
            return None
        aligner, mismatches = training.train_aligner(corpus, lexicon, task.seed, n_threads)
        if previous is not None:
            earlier = previous.corpus.recordings
            dev = earlier.keys() & _find_recordings(dataset, dataset.split == DEV)
            pairs = [(text.recordings[index], earlier[index]) for index in sorted(dev)]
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
    comm = task.runtime.comm  # Ranks on different processors may round differently.
    return TrainingAlignment(aligner, comm.bcast(aligned) if comm is not None else aligned, y)


def _find_recordings(dataset: Dataset, rows: np.ndarray) -> set[int]:
    """Return the indices of the recordings that hold any row of this mask."""
    assert dataset.groups is not None
    return set(np.unique(dataset.groups[rows]).tolist())


def mask_recordings(dataset: Dataset, recordings: Iterable[int]) -> np.ndarray:
    """Return a mask of the rows that belong to these recordings."""
    assert dataset.groups is not None
    return np.isin(dataset.groups, list(recordings))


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
    lexicon = aligner.lexicon.merge_entries(text.lexicon.dictionary)
    lexicon = replace(lexicon, is_phonetic=text.lexicon.is_phonetic)
    if not lexicon.is_phonetic:
        text = text.retokenise(lexicon.vocabulary)
    with stage("align"):
        return text.align(
            replace(aligner, lexicon=lexicon),
            range(len(text.recordings)),
            min_duration=origin.min_duration,
            n_threads=runtime.n_threads,
        )


class AlignedPosterior(PosteriorView):
    """A method's posterior, in which the phones of aligned transcripts replace its own."""

    def __init__(self, source: Posterior, aligned: AlignedCorpus, dataset: Dataset) -> None:
        phones, codes, self._confidence = label_aligned_frames(aligned, dataset)
        classes = np.append(source.classes, np.setdiff1d(phones, source.classes))
        index = {name: code for code, name in enumerate(classes.tolist())}
        self._codes = np.array([*map(index.get, phones.tolist()), -1], np.int32)[codes]
        super().__init__(source, classes, np.where(codes >= 0, self._codes, source.best()))
        self.reached = source.reached | (codes >= 0)

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        """Give an aligned phone its confidence, and divide the rest as the method would."""
        numbers = row_numbers(rows, len(self))
        table = self._source.probabilities(numbers)
        table = np.pad(table, ((0, 0), (0, len(self.classes) - table.shape[1])))
        at = np.flatnonzero(self._codes[numbers] >= 0)
        codes, confidence = self._codes[numbers[at]], self._confidence[numbers[at]]
        others = (table[at] + 1e-6) * (codes[:, None] != np.arange(len(self.classes)))
        table[at] = others * ((1 - confidence) / others.sum(axis=1))[:, None]
        table[at, codes] = confidence
        return table

    def scores(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return self.probabilities(rows)

    def log_odds(self, rows: Index = EVERY_ROW) -> np.ndarray:
        return Posterior.log_odds(self, rows)
