"""Dividing a recording's phones and words, the user's and the model's, among its speakers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from rapidfuzz.distance import Levenshtein

from measureprop.speech.alignment.aligner import AlignedSpeech
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.corpus.origin import SpeechOrigin
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.segment_arrays import SLIVER_SECONDS, Segments, overlay
from measureprop.speech.formats.segments import Segment
from measureprop.speech.recording import Piece, Recording

OVERLAP_FACTOR = 0.5  # A phone's confidence is halved where another person speaks too.
# The user's phones get no words if the text's pronunciation differs from them by over 70% in edits.
MAX_EDIT_SHARE = 0.7


@dataclass(frozen=True)
class Track:
    """What one speaker says in a recording, in the audio's times."""

    speaker: str  # empty for speech that no tier or transcript gives to a speaker
    typed: Segments  # the phones that a person has labelled, spelled as in their file
    given: Segments  # the same after `label_map` and, for a lone speaker, with the blank pauses
    predicted: Segments
    words: Segments
    has_new_words: bool  # whether the aligner found the words' times, and not a person


def mark_pauses(phones: Segments, pause: str) -> np.ndarray:
    """Return a mask of the segments that have the class `pause`, or another name for a pause."""
    return phones.map_labels(lambda name: name == pause or bool(PAUSE_NAME.fullmatch(name)), bool)


def _to_tier(segments: list[Segment]) -> Segments:
    return Segments.from_rows(sorted(segments)).trim_overlaps()


def _add_overlaps(spans: Segments, overlaps: Segments) -> Segments:
    """Add the overlapping speech to the spans that a model labels, and merge spans that meet there.

    Where the user has labelled one speaker, the other still needs phones. A break at one speaker's
    boundary would cut the other's phone in two.
    """
    spans = Segments.join([spans, overlaps.clip(spans.find_gaps())])
    before, after = spans.starts - SLIVER_SECONDS, spans.starts + SLIVER_SECONDS
    is_at_overlap = (overlaps.locate(before) >= 0) | (overlaps.locate(after) >= 0)
    continues = is_at_overlap & (before < np.append(-np.inf, spans.ends[:-1]))
    return Segments.from_times(spans.starts[~continues], spans.ends[~np.roll(continues, -1)])


def _match_words(piece: Piece, phones: Segments, lexicon: Lexicon) -> Iterator[Segment]:
    """Time a piece's words by a Levenshtein alignment of their phones with the labelled ones."""
    pronunciations = list(map(lexicon.likeliest_phones, piece.words))
    expected = lexicon.families[np.concatenate(pronunciations)].tolist()
    labelled = lexicon.families[phones.map_labels(lambda name: lexicon.codes.get(name, -1), int)]
    edits = Levenshtein.editops(expected, labelled.tolist())
    if len(edits) > MAX_EDIT_SHARE * max(len(expected), len(labelled)):
        return
    # A word starts where its first phone would be, once the edits before that have been made.
    firsts = np.cumsum([0, *map(len, pronunciations)])
    inserted = np.array([edit.src_pos for edit in edits if edit.tag == "insert"])
    deleted = np.array([edit.src_pos for edit in edits if edit.tag == "delete"])
    edges = firsts + inserted.searchsorted(firsts, "right") - deleted.searchsorted(firsts)
    edges[0] = 0
    for word, first, stop in zip(piece.words, edges, edges[1:], strict=False):
        if stop > first:
            yield Segment(phones.starts[first], phones.ends[stop - 1], word)


@dataclass(frozen=True)
class LabelledRecording:
    """A recording, with all that is known of its phones and words."""

    recording: Recording
    origin: SpeechOrigin
    runs: list[Segments]  # the decoded phones of each span that a model was to label
    aligned: AlignedSpeech
    lexicon: Lexicon | None

    @cached_property
    def _pieces(self) -> dict[str, list[Piece]]:
        by_speaker: dict[str, list[Piece]] = {}
        for piece in self.recording.pieces:
            if piece.words:
                by_speaker.setdefault(piece.speaker, []).append(piece)
        return by_speaker

    @cached_property
    def speakers(self) -> list[str]:
        """The names that the transcript and the label file give, in alphabetical order."""
        alignment = self.recording.alignment
        return sorted({*self._pieces, *(alignment.speakers if alignment else ())} - {""})

    @property
    def has_several_speakers(self) -> bool:
        return len(self.speakers) > 1

    def _get_turns(self, speaker: str) -> Segments:
        return Segments.from_rows(piece.span for piece in self._pieces.get(speaker, []))

    def _convert_to_classes(self, typed: Segments) -> Segments:
        given = typed.rename(self.origin.label_map)
        given = given[given.labels != ""]
        if self.has_several_speakers:
            return given
        blanks = _to_tier([s for s in self.recording.given if s.label == self.origin.pause])
        return Segments.join([given, blanks.clip(typed.find_gaps()).drop_shorter(SLIVER_SECONDS)])

    def _divide_labels(self) -> dict[str, Segments]:
        """Assign the user's phones to speakers by their tiers' names, or else by the turns."""
        # A file whose labels all lie in overlapping speech trains nothing, and is the `template`.
        alignment = self.recording.alignment or self.recording.template
        by_tier = {"": self.recording.labelled}
        if alignment and any(alignment.speakers):
            by_tier = alignment.convert_speakers(self.recording.duration)
        rest, divided = _to_tier(by_tier.get("", [])), {}
        for speaker in self.speakers:
            is_own = self._get_turns(speaker).locate(rest.midpoints) >= 0
            own = Segments.join([_to_tier(by_tier.get(speaker, [])), rest[is_own]])
            divided[speaker], rest = own.trim_overlaps(), rest[~is_own]
        return divided | {"": rest}

    def _make_track(
        self, speaker: str, typed: Segments, predicted: Segments, words: Segments
    ) -> Track:
        """Build a track. Words that weren't aligned take their times from the user's tiers."""
        pieces, given = self._pieces.get(speaker, []), self._convert_to_classes(typed)
        if len(words) or not self.origin.text or self.origin.text.lexicon.is_phonetic:
            are_new = not all(piece.is_exact for piece in pieces)
            return Track(speaker, typed, given, predicted, words, are_new)
        spoken, found = given[~mark_pauses(given, self.origin.pause)], []
        midpoints = spoken.midpoints
        for piece in pieces:
            if piece.is_exact and len(piece.words) == 1:
                found.append(Segment(*piece.span, piece.words[0]))
            elif self.lexicon and len(own := spoken[slice(*midpoints.searchsorted(piece.span))]):
                found += _match_words(piece, own, self.lexicon)
        return Track(speaker, typed, given, predicted, _to_tier(found), False)

    @cached_property
    def tracks(self) -> list[Track]:
        """A track for each speaker. If there are several, any other speech gets a last track."""
        recording, aligned = self.recording, self.aligned
        decoded = Segments.join(self.runs)
        spans = Segments.from_rows((run.starts[0], run.ends[-1]) for run in self.runs)
        phones, words = Segments.from_rows(aligned.phones), Segments.from_rows(aligned.words)
        if not self.has_several_speakers:
            speaker = next(iter(self._pieces or self.speakers), "")
            typed, predicted = _to_tier(recording.labelled), overlay(decoded, phones, spans)
            return [self._make_track(speaker, typed, predicted, words)]

        overlaps = Segments.from_rows(recording.overlaps)
        in_overlap = np.where(overlaps.locate(phones.midpoints) >= 0, OVERLAP_FACTOR, 1)
        phones = replace(phones, confidences=phones.confidences * in_overlap)
        spans = _add_overlaps(spans, overlaps) if len(spans) else spans
        turns = {speaker: self._get_turns(speaker).merge() for speaker in self.speakers}
        divided, tracks = self._divide_labels(), []
        assigned = Segments.join([*turns.values(), *(divided[speaker] for speaker in turns)])
        between_turns = Segments.from_rows([(0.0, recording.duration)]).clip(assigned.find_gaps())
        turns[""] = Segments.join([between_turns, self._get_turns("")]).merge()
        for speaker, own_turns in turns.items():
            typed = divided[speaker]
            own_spans = spans.clip(own_turns)
            if recording.gaps:
                own_spans = own_spans.clip(typed.find_gaps())
            own_phones = phones[np.array(aligned.phone_speakers, object) == speaker]
            own_words = words[np.array(aligned.word_speakers, object) == speaker]
            predicted = overlay(decoded, own_phones, own_spans.drop_shorter(SLIVER_SECONDS))
            tracks.append(self._make_track(speaker, typed, predicted, own_words))
        rest = Segments.join([tracks[-1].given, tracks[-1].predicted])
        return tracks[:-1] if mark_pauses(rest, self.origin.pause).all() else tracks

    @property
    def predicted(self) -> Segments:
        """The model's phones of all speakers, which may overlap."""
        return Segments.join(track.predicted for track in self.tracks)
