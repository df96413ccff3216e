"""What is left to label in a recording, and its TextGrid with a model's labels added."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from measureprop.speech.formats import model_tiers
from measureprop.speech.formats.praat_times import find_praat_axis
from measureprop.speech.formats.segments import UNREACHED, ScoredSegment, Segment, trim_overlaps
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid
from measureprop.speech.recording import Recording
from measureprop.utils.text import common_encoding, write_text

SAME_END = 0.02  # seconds; a TextGrid whose end is this near its audio's is not made longer


class Filling(NamedTuple):
    """The spans of a recording that are still to be labelled, and the labels around them."""

    gaps: list[Segment]
    given: list[Segment]
    spellings: dict[str, str]  # the classes that this file writes otherwise than by name


def _users_boundaries(segments: list[Segment], centres: np.ndarray) -> np.ndarray:
    """Return the boundaries in a tier, except those that an earlier run drew."""
    between_frames = ((centres[1:] + centres[:-1]) / 2).round(4)
    times = np.array([segment.start for segment in segments[1:]])
    is_filled = [a.label == b.label == UNREACHED for a, b in pairwise(segments)]
    # Some programs save times in whole milliseconds, rounded either way.
    ours = np.concatenate([between_frames + rounding for rounding in (0, -5e-4, 5e-4)]).round(6)
    is_aligned = np.round(1e6 * times) % 1000 == 500  # The aligner's end in half a millisecond.
    return times[~(np.array(is_filled, bool) & (np.isin(times.round(6), ours) | is_aligned))]


def divided(gaps: list[Segment], segments: list[Segment], centres: np.ndarray) -> list[Segment]:
    """Cut the gaps at the boundaries that the user drew within them, so that these stay."""
    times = _users_boundaries(segments, centres)
    cuts = ([gap.start, *times[(times > gap.start) & (times < gap.end)], gap.end] for gap in gaps)
    return [Segment(float(start), float(end), "") for own in cuts for start, end in pairwise(own)]


def _grid_and_times(
    recording: Recording, duration: float
) -> tuple[TextGrid, Callable[[float], float]]:
    """Return the recording's TextGrid or an empty one, and a function that converts times.

    The function maps a time in the audio, as we decode it, to the time in the TextGrid. A new
    TextGrid for an MP3 follows Praat's decoding, so that it lines up with the sound in Praat.
    """
    source = recording.textgrid
    if source and source.grid:
        grid, shift = source.grid, source.start_time(duration)
        is_on_praat_axis = source.is_on_praat_axis(duration)
    else:
        axis = find_praat_axis(recording.path)
        grid = TextGrid([], (0.0, axis.duration if axis else duration))
        shift, is_on_praat_axis = (axis.offset if axis else 0.0), axis is not None
    # Shifting there and back must not move a boundary by a rounding error.
    own_times = {round(t, 7): t for tier in grid.tiers for s in tier.segments for t in s[:2]}

    # Praat's decoding may start earlier or end later than ours. The first and the last label are
    # extended over that time, up to the user's nearest boundary.
    first = max((time for time in own_times.values() if time <= shift), default=0.0)
    last = min((t for t in own_times.values() if t >= duration + shift), default=grid.span[1])

    def in_file(time: float) -> float:
        if is_on_praat_axis:  # The span must not change: it identifies Praat's time axis.
            if time <= 0 or time + shift <= 0:
                return first
            if time >= duration or time + shift >= last:
                return last
        if time == duration and abs(time + shift - grid.span[1]) < SAME_END:
            return grid.span[1]
        return own_times.get(round(time + shift, 7), round(time + shift, 9))

    return grid, in_file


@dataclass(frozen=True)
class TextGridStyle:
    """The conventions of a corpus, which the TextGrids written for it follow."""

    tier: str = "phones"
    spellings: dict[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"

    def _grid_to_fill(
        self,
        recording: Recording,
        grid: TextGrid,
        filling: Filling | None,
        in_file: Callable[[float], float],
    ) -> tuple[TextGrid, str]:
        """Return the user's tiers, and the name of the one that takes the model's labels."""
        source = recording.textgrid
        target = self.tier
        if source and source.tier_names:
            target = source.tier_names[0] if len(source.tier_names) == 1 else str(source.tier)
        if source and source is recording.alignment:
            return grid, target if filling else model_tiers.COMPARISON_TIER
        if filling and filling.given:  # they are in a file of another format
            given = [Segment(in_file(s.start), in_file(s.end), s.label) for s in filling.given]
            others = [tier for tier in grid.tiers if tier.name != target or tier.has_points]
            grid = grid._replace(tiers=[*others, Tier(target, trim_overlaps(given))])
        return grid, target

    def write(
        self,
        path: Path,
        recording: Recording,
        duration: float,
        segments: list[ScoredSegment],
        filling: Filling | None,
        words: list[Segment],
        suggestions: list[Segment],
    ) -> None:
        """Write the recording's own TextGrid, or a new one, with `segments` marked as a model's."""
        grid, in_file = _grid_and_times(recording, duration)
        grid, target = self._grid_to_fill(recording, grid, filling, in_file)
        source = recording.textgrid
        spellings = filling.spellings if filling else self.spellings
        segments = [
            ScoredSegment(in_file(start), in_file(end), spellings.get(label, label), confidence)
            for start, end, label, confidence in segments
        ]
        words = [Segment(in_file(start), in_file(end), word) for start, end, word in words]
        segments = [segment for segment in segments if segment.end > segment.start] or segments
        grid = model_tiers.add_model_labels(grid, target, segments, words)
        if suggestions:
            marked = [Segment(in_file(s.start), in_file(s.end), s.label) for s in suggestions]
            grid = model_tiers.add_tier(grid, model_tiers.SUGGESTION_TIER, marked)
        encoding = common_encoding([self.encoding, source.encoding if source else "ascii"])
        write_text(path, format_textgrid(grid), encoding)
