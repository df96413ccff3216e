"""Adding a corpus's transcripts and dictionary to its data set, ready for the aligner."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import cast

import numpy as np

from measureprop.core.dataset import Dataset
from measureprop.features.loading import Context
from measureprop.features.recipes import Mfcc
from measureprop.runtime.storage import digest
from measureprop.speech.alignment import doubts
from measureprop.speech.alignment.corpus import CorpusText
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.vocabulary import Vocabulary
from measureprop.speech.corpus.frames import FrameStore, load_frames
from measureprop.speech.corpus.output import SpeechOrigin
from measureprop.speech.corpus.pauses import uncovered
from measureprop.speech.corpus.transcripts import Transcripts
from measureprop.speech.formats.dictionary import match_label_spelling
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.segments import Segment, Span
from measureprop.speech.formats.transcripts import Passage
from measureprop.speech.recording import Piece, Recording
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import composed, listed, printable

# These are shares of the phones that occur, in the texts or in the labels.
MAX_FOREIGN_SHARE = 0.25  # It is an error if the labels lack over 25% of the texts' phones.
NOTED_FOREIGN_SHARE = 0.05
ENOUGH_TO_COMPARE = 100  # A sample of under 100 phones may lack a common one by chance.
logger = logging.getLogger(__name__)


def _merged(segments: list[Segment]) -> list[Segment]:
    """Join adjacent segments of one class, such as a closure and the stop that it is named as."""
    merged: list[Segment] = []
    for segment in sorted(segments):
        if merged and merged[-1].label == segment.label and segment.start - merged[-1].end < 1e-3:
            segment = segment._replace(start=merged.pop().start)
        merged.append(segment)
    return merged


def _compare_phones(written: Counter[str], labels: Counter[str], source: str) -> None:
    """Refuse texts whose phones are not the labels', and warn if they differ in part."""
    sides = ((written, labels), (labels, written))
    foreign = [Counter({p: n for p, n in own.items() if p not in other}) for own, other in sides]
    shares = [f.total() / max(own.total(), 1) for f, (own, _) in zip(foreign, sides, strict=True)]
    if not labels or not written or max(shares) < NOTED_FOREIGN_SHARE:
        return
    only_written, only_labels = (listed([p for p, _ in f.most_common()]) or "none" for f in foreign)
    message = (
        f"The phones of {source} differ from the labels'. Only in {source}: {only_written}. Only "
        f"in the labels: {only_labels}. {setting('dataset.label_map')} renames either."
    )
    if labels.total() < ENOUGH_TO_COMPARE and min(shares) < 2 * MAX_FOREIGN_SHARE:
        return
    if shares[0] > MAX_FOREIGN_SHARE:
        raise InputError(message)
    logger.warning("%s", message)


@dataclass
class TextReader:
    """Turns the transcripts of a corpus into what the aligner takes."""

    transcripts: Transcripts
    is_phonetic: bool
    entries: dict[str, list[list[str]]]  # of the dictionary
    rename: Callable[[str], str]

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.entries)

    def _tokens(self, passage: Passage) -> list[str]:
        if self.is_phonetic:
            return composed(passage.text).split()
        return self._vocabulary.split_words(passage.text)

    def _spellings(self, labels: Counter[str], pause: str, tokens: Counter[str]) -> dict[str, str]:
        """Name each phone of the dictionary or the texts as its class is named, or as ""."""
        in_entries = (p for variants in self.entries.values() for own in variants for p in own)
        phones = set(tokens if self.is_phonetic else in_entries)
        # The label map may name a phone as it is written, or as the labels would spell it.
        spelled = match_label_spelling({self.rename(phone) for phone in phones} - {""}, labels)
        names = {phone: spelled.get(self.rename(phone), "") for phone in phones}
        names = {
            phone: name if name in labels else self.rename(name) for phone, name in names.items()
        }
        return {
            phone: pause if PAUSE_NAME.fullmatch(name) else name for phone, name in names.items()
        }

    def _dictionary(self, spellings: dict[str, str]) -> dict[str, list[str]]:
        def spelled(phones: list[str]) -> str:
            return "\t".join(filter(None, map(spellings.get, phones)))

        entries = {w: dict.fromkeys(map(spelled, own)) for w, own in self.entries.items()}
        return {word: kept for word, own in entries.items() if (kept := list(filter(None, own)))}

    def _span(self, passage: Passage, recording: Recording, duration: float) -> Span:
        """Return the part of the audio that a passage covers."""
        source = recording.template or recording.alignment
        is_in_grid = source and recording.name in self.transcripts.in_textgrid
        shift = source.start_time(duration) if source and is_in_grid else 0.0
        times = np.clip(np.array(passage.span or (0, duration)) - shift, 0, duration).round(9)
        return float(times[0]), float(times[1]) if times[1] < duration - 1e-8 else duration

    def _pieces(
        self, speech: Recording, store: FrameStore, index: int, spellings: dict[str, str]
    ) -> list[Piece]:
        recording, duration = store.recordings[index], float(store.durations[index])
        pieces = []
        for passage in self.transcripts.passages.get(recording.name, []):
            words = self._tokens(passage)
            if self.is_phonetic:
                words = [spellings[phone] for phone in words if spellings[phone]]
            span = self._span(passage, recording, duration)
            if words and span[1] > span[0]:
                is_exact = passage.is_word and (self.is_phonetic or len(passage.text.split()) == 1)
                pieces.append(Piece(speech.frames_in(span), words, span, is_exact, passage.text))
        gaps = uncovered([Segment(*piece.span, "text") for piece in pieces], duration)
        if pieces and gaps:  # Quiet ones are pauses. The method labels the others.
            quiet = filter(store.loudness(index, []).is_quiet, gaps)
            pieces += [Piece(speech.frames_in(gap), [], (gap.start, gap.end)) for gap in quiet]
        return sorted(pieces, key=lambda piece: piece.span)

    def _speech(
        self, origin: SpeechOrigin, context: Context, spellings: dict[str, str]
    ) -> list[Recording]:
        store = origin.store
        recipe = Mfcc(sample_rate=store.features.sample_rate, deltas=2, context=0)
        own = Context(context.cache, recipe, n_threads=context.n_threads)
        cepstra = load_frames(store.recordings, own)
        corpus = []
        for index, (first, stop) in enumerate(pairwise(cepstra.offsets)):
            recording = store.recordings[index]
            speech = replace(
                recording,
                cepstra=np.asarray(cepstra.frames[first:stop]),
                centres=cepstra.centres(index),
                duration=float(store.durations[index]),
                given=_merged(origin.given[index]),
            )
            speech.pieces = self._pieces(speech, store, index, spellings)
            corpus.append(speech)
        return corpus

    def _doubts(self, store: FrameStore, corpus: list[Recording]) -> list[doubts.Doubt]:
        faults = self.transcripts.faults.items()
        found = [doubts.Doubt(printable(n), 0, 0, why, doubts.UNREADABLE, 200) for n, why in faults]
        for recording, speech, seconds in zip(
            store.recordings, corpus, store.durations, strict=True
        ):
            if recording.name in self.transcripts.passages and not speech.pieces:
                found.append(
                    doubts.Doubt(speech.printable_name, 0, float(seconds), "", doubts.EMPTY, 200)
                )
            overlapped = self.transcripts.overlapped.get(recording.name, [])
            for passage in (*self.transcripts.passages.get(recording.name, []), *overlapped):
                start, end = self._span(passage, recording, float(seconds))
                if end <= start or passage in overlapped:
                    problem = doubts.IN_OVERLAP if end > start else doubts.OUTSIDE_AUDIO
                    found.append(
                        doubts.Doubt(
                            speech.printable_name,
                            start,
                            end,
                            passage.text,
                            problem,
                            doubts.MAX_LOCAL_DOUBT,
                        )
                    )
        return found

    def added_to(self, dataset: Dataset, context: Context) -> Dataset:
        """Return the data set with its texts, and with their phones among its classes."""
        origin = cast(SpeechOrigin, dataset.origin)
        saved = (context.preprocessing or {}).get("phones")
        labels = Counter(saved or [s.label for own in origin.given for s in _merged(own)])
        pause = (context.preprocessing or {}).get("pause", origin.pause)
        passages = self.transcripts.passages
        tokens = Counter(t for own in passages.values() for p in own for t in self._tokens(p))
        spellings = self._spellings(labels, pause, tokens)
        dictionary = {} if self.is_phonetic else self._dictionary(spellings)

        written: Counter[str] = Counter()
        for token, count in tokens.items():
            entries = [] if self.is_phonetic else self._vocabulary.find(token)
            variants = (phones for entry in entries for phones in dictionary.get(entry, []))
            phones = spellings[token] if self.is_phonetic else next(variants, "")
            written.update(dict.fromkeys(phones.split("\t"), count))
        for silent in ("", pause, *filter(PAUSE_NAME.fullmatch, list(labels))):
            del written[silent], labels[silent]
        written.update(dict.fromkeys(set(spellings.values()) - {"", pause}, 0))
        # Short texts for a saved model need no check, as transcripts.csv lists the phones it lacks.
        if not saved or written.total() >= ENOUGH_TO_COMPARE:
            source = "the transcripts" if self.is_phonetic else "the dictionary"
            _compare_phones(written, labels, source)

        classes = sorted({*dataset.classes.tolist(), *spellings.values(), pause} - {""})
        lexicon = Lexicon(
            phones=classes,
            pause=classes.index(pause),
            is_phonetic=self.is_phonetic,
            dictionary=dictionary,
        )
        corpus = self._speech(origin, context, spellings)
        text = CorpusText(corpus, lexicon, self._doubts(origin.store, corpus))
        details = dataset.details
        details["transcribed_recordings"] = sum(bool(speech.pieces) for speech in corpus)
        details["frames_by_class"] = dict.fromkeys(classes, 0) | details["frames_by_class"]
        details["text_fingerprint"] = digest(passages, dictionary, self.is_phonetic)
        details["names_fingerprint"] = digest(
            details["names_fingerprint"], details["text_fingerprint"]
        )
        learnt = {"phones": classes, "pause": pause, "is_phonetic": self.is_phonetic}
        return replace(
            dataset,
            classes=np.array(classes),
            labels=np.append(np.searchsorted(classes, dataset.classes), -1).astype(np.int32)[
                dataset.labels
            ],
            origin=replace(origin, text=text, preprocessing=origin.preprocessing | learnt),
        )
