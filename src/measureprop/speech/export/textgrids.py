"""Writing a recording's TextGrid: the user's with the model's tiers added, or a plain one."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from measureprop.speech.export.speakers import LabelledRecording, mark_pauses
from measureprop.speech.formats import model_tiers
from measureprop.speech.formats.alignments import find_praat_axis
from measureprop.speech.formats.segment_arrays import Segments
from measureprop.speech.formats.textgrid import ArrayTier, TextGrid, format_tiers
from measureprop.speech.recording import Recording
from measureprop.utils.text import choose_encoding, common_encoding

MAX_END_MISMATCH_SECONDS = 0.02  # A TextGrid that ends within 20 ms of its audio keeps its length.
MAX_ROUNDING_ERROR = 5e-8  # A time within 50 ns of one of the user's boundaries is snapped to it.


def _find_nearest(times: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Return for each time the nearest of the sorted choices."""
    return choices[((choices[1:] + choices[:-1]) / 2).searchsorted(times)]


@dataclass(frozen=True)
class _TimeAxis:
    """The user's TextGrid or an empty one, and how the audio's times map to its times."""

    grid: TextGrid
    duration: float  # the audio's, as we decode it
    shift: float
    is_on_praat_axis: bool  # whether it is the axis of Praat's decoding of an MP3
    boundaries: np.ndarray  # all times in the user's tiers, sorted

    @classmethod
    def of(cls, recording: Recording) -> Self:
        """Return the axis of the user's TextGrid or of a new one, which for an MP3 is Praat's."""
        source, duration = recording.textgrid, recording.duration
        if source and source.grid:
            grid, shift = source.grid, source.start_time(duration)
            rows = [segment for tier in grid.tiers for segment in tier.segments]
            boundaries = np.unique(Segments.from_rows(rows).columns[:2])
            return cls(grid, duration, shift, source.is_on_praat_axis(duration), boundaries)
        axis = find_praat_axis(recording.path)
        grid = TextGrid([], (0.0, axis.duration if axis else duration))
        return cls(grid, duration, axis.offset if axis else 0.0, axis is not None, np.zeros(0))

    def convert(self, times: np.ndarray) -> np.ndarray:
        """Convert times in the audio to times in the TextGrid."""
        own, end = self.boundaries, self.grid.span[1]
        shifted = (times + self.shift).round(9)
        if len(own):  # Shifting there and back must not move a boundary by a rounding error.
            nearest = _find_nearest(shifted, own)
            shifted = np.where(abs(nearest - shifted) < MAX_ROUNDING_ERROR, nearest, shifted)
        if abs(self.duration + self.shift - end) < MAX_END_MISMATCH_SECONDS:
            shifted[times == self.duration] = end
        if self.is_on_praat_axis:
            # Praat's decoding may start earlier or end later than ours. The first and the last
            # label are extended over that time, up to the user's nearest boundary. The span must
            # not change, as it identifies Praat's time axis.
            first = own[own <= self.shift].max(initial=0.0)
            last = own[own >= self.duration + self.shift].min(initial=end)
            shifted[(times >= self.duration) | (times + self.shift >= last)] = last
            shifted[(times <= 0) | (times + self.shift <= 0)] = first
        return shifted

    def place(self, segments: Segments) -> Segments:
        """Convert the segments' times. Those outside Praat's decoding of an MP3 are dropped."""
        return segments.convert_times(self.convert).drop_shorter(0)


def _make_prefix(labelled: LabelledRecording, speaker: str) -> str:
    return f"{speaker} - " if speaker and labelled.has_several_speakers else ""


def _choose_target(labelled: LabelledRecording, prefix: str) -> str:
    """Return the name of the tier for the model's phones. `prefix` is like "Ann - ", or empty."""
    recording, source = labelled.recording, labelled.recording.textgrid
    if source and source is recording.alignment and not recording.gaps:
        return prefix + model_tiers.COMPARISON_TIER
    if not (source and source.tier_names):
        return prefix + labelled.origin.style.tier
    is_only_tier = len(source.tier_names) == 1 and not labelled.has_several_speakers
    return source.tier_names[0] if is_only_tier else prefix + str(source.tier)


def _snap_words(words: Segments, phones: Segments) -> Segments:
    """Move the words' edges to the nearest phone boundaries, unless that would lose a word."""
    if not len(phones):
        return words
    boundaries = np.unique(phones.columns[:2])
    snapped = words.convert_times(lambda times: _find_nearest(times, boundaries))
    is_lost = snapped.durations <= 0
    edges_to_keep = np.append(words.starts[is_lost], words.ends[is_lost])
    boundaries = np.union1d(boundaries, edges_to_keep)
    return words.convert_times(lambda times: _find_nearest(times, boundaries)).drop_shorter(0)


def _make_full_tiers(
    labelled: LabelledRecording, axis: _TimeAxis, suggestions: Segments
) -> list[ArrayTier]:
    """Return the user's tiers with the gaps filled, and the tiers that mark the model's labels."""
    recording = labelled.recording
    tiers = [model_tiers.drop_unreached(ArrayTier.from_tier(tier)) for tier in axis.grid.tiers]
    # Labels from a file of another format are copied in, if the model has labelled the rest.
    copies_labels = recording.gaps and recording.alignment and not recording.alignment.grid
    for track in labelled.tracks:
        prefix = _make_prefix(labelled, track.speaker)
        target = _choose_target(labelled, prefix)
        if copies_labels and len(track.typed):
            tiers = [tier for tier in tiers if tier.name != target or tier.has_points]
            tiers.append(ArrayTier(target, axis.place(track.typed)))
        phones = axis.place(track.predicted.rename(recording.spellings))
        # The words are left out if they only repeat the user's own tier of words.
        has_words = track.has_new_words or not recording.textgrid
        words = axis.place(track.words if has_words else Segments.from_rows([]))
        # The aligned words must fit the phone boundaries that the user has set.
        if track.has_new_words and recording.gaps and len(track.given):
            words = _snap_words(words, Segments.join([axis.place(track.given), phones]))
        if len(phones) or len(words):
            model_tiers.add_model_labels(tiers, prefix, target, phones, words)
    if len(suggestions):
        model_tiers.add_tier(tiers, model_tiers.SUGGESTION_TIER, axis.place(suggestions))
    return tiers


def _make_plain_tiers(labelled: LabelledRecording, axis: _TimeAxis) -> list[ArrayTier]:
    """Return each speaker's words and then their phones, with blank pauses."""
    recording, tiers = labelled.recording, []
    named = {piece.speaker for piece in recording.pieces if piece.words}
    own_words = axis.place(Segments.from_rows(p.span for p in recording.pieces if p.is_exact))
    for track in labelled.tracks:
        if named and "" not in named and not track.speaker:
            continue  # As in MFA's files, the speech between the turns has no tier.
        predicted = axis.place(track.predicted)
        given = axis.place(track.given if recording.gaps else Segments.from_rows([]))
        fixed = np.concatenate([*own_words.columns[:2], *given.columns[:2], axis.grid.span])
        predicted = predicted.convert_times(partial(model_tiers.mark_times, fixed=fixed))
        phones = Segments.join([given, predicted]).trim_overlaps()
        words = _snap_words(axis.place(track.words), phones)
        spoken = phones[~mark_pauses(phones, labelled.origin.pause)]
        prefix = _make_prefix(labelled, track.speaker)
        tiers += [ArrayTier(f"{prefix}words", words), ArrayTier(f"{prefix}phones", spoken)]
    return tiers


def write_textgrid(path: Path, labelled: LabelledRecording, suggestions: Segments) -> None:
    """Write the recording's TextGrid in the form that the corpus's `textgrids` names."""
    axis, origin = _TimeAxis.of(labelled.recording), labelled.origin
    if origin.textgrids == "plain":
        tiers, encoding = _make_plain_tiers(labelled, axis), "utf-8"
    else:
        tiers, source = _make_full_tiers(labelled, axis, suggestions), labelled.recording.textgrid
        encoding = common_encoding([origin.style.encoding, source.encoding if source else "ascii"])
    text = format_tiers(tiers, axis.grid.span)
    path.write_bytes(text.encode(choose_encoding(text, encoding)))
