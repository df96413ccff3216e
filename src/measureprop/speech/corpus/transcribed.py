"""Preparing a corpus's transcripts and dictionary for the aligner."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np

from measureprop.core.dataset import Dataset
from measureprop.runtime.storage import digest
from measureprop.speech.alignment import doubts
from measureprop.speech.alignment.aligner import CorpusText
from measureprop.speech.alignment.doubts import MAX_DOUBT, Doubt
from measureprop.speech.alignment.lexicon import Lexicon, LineStart
from measureprop.speech.alignment.spelling import choose_letters, explain_letters, make_vocabulary
from measureprop.speech.corpus.frames import FrameStore
from measureprop.speech.corpus.origin import speech_origin
from measureprop.speech.corpus.parsed import ParsedCorpus
from measureprop.speech.corpus.pauses import find_blanks
from measureprop.speech.formats.dictionary import match_label_spelling
from measureprop.speech.formats.letters import is_letter_table
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.segment_arrays import Segments
from measureprop.speech.formats.segments import Segment, Span, merge_repeats
from measureprop.speech.formats.transcripts import Passage, find_overlaps
from measureprop.speech.recording import Piece, Recording
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import escape_name, join_names, to_nfc

# These shares count occurrences. It is an error if the labels lack over 25% of the texts' phones,
# and there is a warning if either side lacks 5% of the other's.
MAX_FOREIGN_SHARE = 0.25
MIN_FOREIGN_SHARE_TO_WARN = 0.05
MIN_PHONES_TO_COMPARE = 100  # A smaller sample may lack a common phone by chance.
# If the lines of a phonetic transcript have 1.5 to 12 phones on average, each is taken for a word.
MIN_LINE_PHONES, MAX_LINE_PHONES = 1.5, 12
logger = logging.getLogger(__name__)


def _compare_phones(written: Counter[str], labels: Counter[str], source: str) -> None:
    """Refuse texts whose phones are not the labels', and warn if they differ in part."""
    only_written = Counter({phone: n for phone, n in written.items() if phone not in labels})
    only_labels = Counter({phone: n for phone, n in labels.items() if phone not in written})
    sides = ((only_written, written), (only_labels, labels))
    shares = [foreign.total() / max(whole.total(), 1) for foreign, whole in sides]
    if not labels or not written or max(shares) < MIN_FOREIGN_SHARE_TO_WARN:
        return
    if labels.total() < MIN_PHONES_TO_COMPARE and min(shares) < 2 * MAX_FOREIGN_SHARE:
        return  # Few labels prove nothing, unless each side lacks half of the other's phones.
    lists = [join_names([p for p, _ in own.most_common()]) or "none" for own, _ in sides]
    message = (
        f"The phones of {source} differ from the labels'. Only in {source}: {lists[0]}. Only "
        f"in the labels: {lists[1]}. {setting('dataset.label_map')} renames either."
    )
    if shares[0] > MAX_FOREIGN_SHARE:
        raise InputError(message)
    logger.warning("%s", message)


def _find_span(passage: Passage, recording: Recording) -> Span:
    """Return the part of the audio that a passage covers."""
    source, duration = recording.template or recording.alignment, recording.duration
    transcript = recording.transcript
    is_in_textgrid = transcript and passage.speaker in transcript.textgrid_speakers
    shift = source.start_time(duration) if source and is_in_textgrid else 0.0
    times = np.clip(np.array(passage.span or (0, duration)) - shift, 0, duration).round(9)
    return float(times[0]), float(times[1]) if times[1] < duration - 1e-8 else duration


def _find_overlaps(recording: Recording) -> list[Span]:
    """Return where two pieces overlap, or a piece and a passage that isn't aligned."""
    set_aside = recording.transcript.overlapped if recording.transcript else []
    spans = [piece.span for piece in recording.pieces if piece.words]
    return find_overlaps([*spans, *(_find_span(passage, recording) for passage in set_aside)])


def _list_unusable_passages(recording: Recording) -> list[Doubt]:
    if recording.transcript is None:
        return []
    name, (passages, overlapped, _) = recording.printable_name, recording.transcript
    empty = Doubt(name, 0, recording.duration, "", doubts.EMPTY, MAX_DOUBT)
    found = [] if recording.pieces else [empty]
    for passage in (*passages, *overlapped):
        start, end = _find_span(passage, recording)
        if end <= start or passage in overlapped:
            problem = doubts.IN_OVERLAP if end > start else doubts.OUTSIDE_AUDIO
            found.append(Doubt(name, start, end, passage.text, problem, doubts.MAX_LOCAL_DOUBT))
    return found


class _Texts:
    """A corpus's transcripts and dictionary, with their phones named as the classes are."""

    def __init__(
        self, corpus: ParsedCorpus, labels: Counter[str], pause: str, training: list[Recording]
    ) -> None:
        """`training` holds the recordings with their labels, or none if a model is applied."""
        self._is_phonetic, self._labels, self._pause = corpus.is_phonetic, labels, pause
        table = corpus.dictionary if is_letter_table(corpus.dictionary) else {}
        self._vocabulary = make_vocabulary(corpus.dictionary, table)
        self.passages = {r.name: r.transcript.passages for r in corpus.recordings if r.transcript}
        passages = (passage for own in self.passages.values() for passage in own)
        self._tokens = Counter(token for passage in passages for token in self._split(passage))

        self.letters_are_phones = False
        if training and not (corpus.is_phonetic or corpus.dictionary):
            letters = choose_letters(self._tokens, training, pause, corpus.rename)
            table = {letter: [[letter]] for letter in letters}
            self.letters_are_phones = bool(table)

        entries = corpus.dictionary or table
        in_dictionary = (p for own in entries.values() for phones in own for p in phones)
        phones = set(self._tokens if self._is_phonetic else in_dictionary)
        # The label map may name a phone as it is written, or as the labels would spell it.
        spelled = match_label_spelling(set(map(corpus.rename, phones)) - {""}, labels)
        self.class_of: dict[str, str] = {}  # A phone that the label map drops has the class "".
        for phone in phones:
            name = spelled.get(corpus.rename(phone), "")
            name = name if name in labels else corpus.rename(name)
            self.class_of[phone] = pause if PAUSE_NAME.fullmatch(name) else name

        renamed: dict[str, list[str]] = {}  # A pronunciation is classes joined by tabs.
        for word, variants in entries.items():
            joined = dict.fromkeys(map("\t".join, map(self._to_classes, variants)))
            if distinct := [phones for phones in joined if phones or table]:  # or a silent letter
                renamed[word] = distinct
        self.dictionary, self.table = renamed if corpus.dictionary else {}, renamed if table else {}

    def list_phones(self) -> set[str]:
        """Return the phones of the texts or the dictionary, and the letters that a table lacks."""
        phones = set(self.class_of.values())
        if self.table:
            lexicon = Lexicon(phones=[], pause=0, dictionary=self.dictionary, table=self.table)
            phones.update(*map(lexicon.unseen_letters, self._tokens))
        return phones

    def _split(self, passage: Passage) -> list[str]:
        if self._is_phonetic:
            return to_nfc(passage.text).split()
        return self._vocabulary.split_words(passage.text)

    def _to_classes(self, phones: list[str]) -> list[str]:
        return list(filter(None, map(self.class_of.__getitem__, phones)))

    def _split_phones(self, passage: Passage) -> list[str]:
        """Return a text's phones. If it has a word on each line, the first of each is marked."""
        lines = [self._to_classes(line.split()) for line in to_nfc(passage.text).splitlines()]
        lines = list(filter(None, lines))
        mean_length = sum(map(len, lines)) / max(len(lines), 1)
        is_word_list = len(lines) > 1 and MIN_LINE_PHONES < mean_length <= MAX_LINE_PHONES
        mark = LineStart if is_word_list else str
        return [phone for first, *others in lines for phone in (mark(first), *others)]

    def check_phones(self, min_count: int) -> None:
        """Raise or warn if the transcripts and the labels use different sets of phones.

        Transcripts of fewer than `min_count` phones in all are not checked.
        """
        written: Counter[str] = Counter()  # A word counts with its first pronunciation.
        for token, count in self._tokens.items():
            entries = [] if self._is_phonetic else self._vocabulary.cover(token)
            spoken = (self.dictionary[entry][0] for entry in entries if entry in self.dictionary)
            phones = self.class_of[token] if self._is_phonetic else "\t".join(spoken)
            for phone in phones.split("\t"):
                written[phone] += count
        labels = self._labels.copy()
        for silent in ("", self._pause, *filter(PAUSE_NAME.fullmatch, self._labels)):
            del written[silent], labels[silent]
        # A phone that is only in unused dictionary entries is still known to the texts.
        written.update(dict.fromkeys(set(self.class_of.values()) - {"", self._pause}, 0))
        if written.total() >= min_count:
            source = "the transcripts" if self._is_phonetic else "the dictionary"
            _compare_phones(written, labels, source)

    def make_pieces(self, recording: Recording, store: FrameStore) -> list[Piece]:
        """Make a piece of each passage, and an empty one of each quiet span between them."""
        pieces = []
        for passage in self.passages.get(recording.name, []):
            words, span = self._split(passage), _find_span(passage, recording)
            words = self._split_phones(passage) if self._is_phonetic else words
            if words and span[1] > span[0]:
                is_exact = passage.is_word and (self._is_phonetic or len(passage.text.split()) == 1)
                frames = recording.frames_in(span)
                pieces.append(Piece(frames, words, span, is_exact, passage.text, passage.speaker))
        spoken = Segments.from_rows(sorted(piece.span for piece in pieces)).merge().to_rows()
        gaps = find_blanks([Segment(s.start, s.end, "text") for s in spoken], recording.duration)
        if pieces and gaps:  # Quiet gaps are pauses. The method labels the others.
            quiet = filter(store.measure_loudness(recording, []).is_quiet, gaps)
            pieces += [Piece(recording.frames_in(gap), [], (gap.start, gap.end)) for gap in quiet]
        return sorted(pieces, key=lambda piece: piece.span)


def add_transcripts(
    dataset: Dataset,
    corpus: ParsedCorpus,
    model_phones: list[str] | None,
    model_pause: str | None,
    *,
    is_training: bool,
) -> Dataset:
    """Return the data set with its texts, and with their phones among its classes.

    The phones are named like the corpus's labels or, if a model is applied, like the model's.
    """
    origin = speech_origin(dataset)
    store, pause = origin.store, model_pause or origin.pause
    for recording in store.recordings:
        recording.given = merge_repeats(recording.given)
    labels = Counter(model_phones or [s.label for r in store.recordings for s in r.given])
    texts = _Texts(corpus, labels, pause, store.recordings if is_training else [])
    if texts.letters_are_phones:
        logger.warning("%s", explain_letters())
    # Short texts for a saved model need no check, as transcripts.csv lists the phones it lacks.
    texts.check_phones(min_count=MIN_PHONES_TO_COMPARE if model_phones else 0)

    unusable = [
        Doubt(escape_name(name), 0, 0, error, doubts.UNREADABLE, MAX_DOUBT)
        for name, error in corpus.transcript_errors.items()
    ]
    for recording in store.recordings:
        recording.pieces = texts.make_pieces(recording, store)
        recording.overlaps = _find_overlaps(recording)
        unusable += _list_unusable_passages(recording)

    classes = sorted({*dataset.classes.tolist(), *texts.list_phones(), pause} - {""})
    lexicon = Lexicon(
        phones=classes,
        pause=classes.index(pause),
        is_phonetic=corpus.is_phonetic,
        dictionary=texts.dictionary,
        table=texts.table,
        letters_are_phones=texts.letters_are_phones,
    )
    fingerprint = digest(texts.passages, texts.dictionary, corpus.is_phonetic)
    details = origin.details | {
        "transcribed_recordings": sum(bool(recording.pieces) for recording in store.recordings),
        "frames_by_class": dict.fromkeys(classes, 0) | origin.details["frames_by_class"],
        "text_fingerprint": fingerprint,
        "names_fingerprint": digest(origin.details["names_fingerprint"], fingerprint),
    }
    new_codes = np.append(np.searchsorted(classes, dataset.classes), -1).astype(np.int32)
    text = CorpusText(store.recordings, lexicon, unusable, corpus.is_canonical)
    origin = replace(origin, text=text, details=details)
    return replace(
        dataset, classes=np.array(classes), labels=new_codes[dataset.labels], origin=origin
    )
