"""Aligning a corpus's transcripts, and using the aligned frames as labels and as answers."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from measureprop.core.dataset import DEV, POOL, SPARE, TEST, Dataset
from measureprop.core.posterior import Posterior, PosteriorView
from measureprop.core.rows import EVERY_ROW, Index, row_numbers
from measureprop.model_selection.task import Task
from measureprop.runtime.progress import stage
from measureprop.runtime.settings import Runtime
from measureprop.speech.alignment import training
from measureprop.speech.alignment.aligner import Aligner
from measureprop.speech.alignment.corpus import AlignedCorpus, CorpusText
from measureprop.speech.alignment.mismatch import Verdict
from measureprop.speech.corpus.output import SpeechOrigin
from measureprop.speech.decoding import speech_origin
from measureprop.speech.recording import Recording
from measureprop.utils.checks import setting

logger = logging.getLogger(__name__)


def text_of(dataset: Dataset) -> CorpusText | None:
    origin = speech_origin(dataset)
    return origin.text if origin else None


def _with_labels_in(y: np.ndarray, origin: SpeechOrigin, text: CorpusText) -> list[Recording]:
    """Keep only the labelled segments whose frames are all given in `y`."""
    corpus = []
    for speech, start in zip(text.recordings, origin.store.offsets, strict=False):
        is_given = y[start : start + len(speech.centres)] >= 0
        given = [s for s in speech.given if is_given[speech.frames_in(s)].all()]
        corpus.append(replace(speech, given=given if is_given.any() else []))
    return corpus


def aligned_frames(aligned: AlignedCorpus, dataset: Dataset) -> tuple[np.ndarray, ...]:
    """Return the aligned phones, each row's index among them or -1, and that phone's confidence."""
    origin, text = speech_origin(dataset), text_of(dataset)
    assert origin is not None and text is not None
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
class Aligning:
    """An aligner that was trained on the labels `given`, and what it made of the corpus."""

    aligner: Aligner
    corpus: AlignedCorpus
    given: np.ndarray

    @classmethod
    def run(cls, task: Task, y: np.ndarray, *, is_final: bool, before: Self | None) -> Self | None:
        """Train and align. The dev recordings of the earlier result `before` calibrate it."""
        dataset, origin, text = task.dataset, speech_origin(task.dataset), text_of(task.dataset)
        if origin is None or text is None:
            return None
        with stage("align"):
            hidden = _recordings_of(dataset, (dataset.labels >= 0) & (y < 0))
            exported = set(origin.wanted)
            text = text.limit_timing(hidden - exported if is_final else hidden, exported)
            corpus, n_threads = _with_labels_in(y, origin, text), task.runtime.n_threads
            needs_letters = not (text.lexicon.is_phonetic or text.lexicon.dictionary)
            lexicon = training.fit_g2p(text.lexicon, corpus) if needs_letters else text.lexicon
            if lexicon is None:
                if is_final:
                    logger.warning(
                        "The transcripts are not used, as no labelled recording shows how their "
                        "letters sound. Transcribe a few of those, or give %s.",
                        setting("dataset.dictionary"),
                    )
                return None
            aligner, mismatches = training.train_aligner(corpus, lexicon, task.seed, n_threads)
            if before is not None:
                dev = before.corpus.recordings.keys() & _recordings_of(
                    dataset, dataset.split == DEV
                )
                pairs = [(text.recordings[i], before.corpus.recordings[i]) for i in sorted(dev)]
                aligner = replace(
                    aligner, confidence_weights=training.fit_confidence_weights(aligner, pairs)
                )
            aligned = text.align(
                aligner,
                hidden | exported if is_final else hidden,
                roughly=exported,
                mismatches=mismatches,
                min_duration=origin.min_duration,
                n_threads=n_threads,
            )
        comm = task.runtime.comm  # Ranks on different processors may round differently.
        return cls(aligner, comm.bcast(aligned) if comm is not None else aligned, y)

    def as_labels(self, dataset: Dataset) -> tuple[Dataset, np.ndarray]:
        """Return the data set and the labels with the aligned frames added to them.

        Held-out recordings get none, so that the method is scored as on those without a text.
        Doubted transcripts never give labels. Unchecked ones do only if no labels were given.
        """
        phones, codes, _ = aligned_frames(self.corpus, dataset)
        held_out = _recordings_of(
            dataset, np.isin(dataset.split, (DEV, TEST, SPARE)) & (self.given < 0)
        )
        usable = (
            {Verdict.TRUSTED} if (self.given >= 0).any() else {Verdict.TRUSTED, Verdict.UNCHECKED}
        )
        doubted = {i for i, one in self.corpus.recordings.items() if one.verdict not in usable}
        # The phone that stands for an unseen letter is not a class, so its frames get no label.
        code_of = {name: code for code, name in enumerate(dataset.classes.tolist())}
        codes = np.array([*(code_of.get(phone, -1) for phone in phones), -1], np.int32)[codes]
        is_added = (codes >= 0) & (self.given < 0) & ~rows_of(dataset, held_out | doubted)
        labels = np.where(is_added, codes, dataset.labels)
        split = np.where(is_added, np.int8(POOL), dataset.split)
        return replace(dataset, labels=labels, split=split), np.where(is_added, codes, self.given)


def _recordings_of(dataset: Dataset, rows: np.ndarray) -> set[int]:
    assert dataset.groups is not None
    return set(np.unique(dataset.groups[rows]).tolist())


def rows_of(dataset: Dataset, recordings: Iterable[int]) -> np.ndarray:
    assert dataset.groups is not None
    return np.isin(dataset.groups, list(recordings))


def aligned_by_model(
    aligner: Aligner | None, dataset: Dataset, runtime: Runtime
) -> AlignedCorpus | None:
    """Align new recordings. A dictionary that comes with them adds to the model's."""
    origin, text = speech_origin(dataset), text_of(dataset)
    if origin is None or text is None:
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


class WithAlignedPhones(PosteriorView):
    """A method's answer, in which the aligned frames have their aligned phones."""

    def __init__(self, source: Posterior, aligned: AlignedCorpus, dataset: Dataset) -> None:
        phones, codes, self._confidence = aligned_frames(aligned, dataset)
        classes = np.append(source.classes, np.setdiff1d(phones, source.classes))
        index = {name: code for code, name in enumerate(classes.tolist())}
        self._codes = np.array([*map(index.get, phones.tolist()), -1], np.int32)[codes]
        super().__init__(source, classes, np.where(codes >= 0, self._codes, source.best()))
        self.reached = source.reached | (codes >= 0)

    def probabilities(self, rows: Index = EVERY_ROW) -> np.ndarray:
        """An aligned phone gets its confidence. The others share the rest as the method would."""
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
