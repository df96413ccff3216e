"""Finding the gaps in a recording's labels, and writing its TextGrid with a model's labels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from measureprop.speech.corpus.pauses import Pauses
from measureprop.speech.formats import model_tiers
from measureprop.speech.formats.alignments import find_praat_axis
from measureprop.speech.formats.segments import UNREACHED, ScoredSegment, Segment, trim_overlaps
from measureprop.speech.formats.textgrid import TextGrid, Tier, format_textgrid
from measureprop.speech.recording import Recording
from measureprop.utils.text import common_encoding, write_text

# A recording is partly labelled if it has a quiet gap of 0.5 s, or any other gap of 0.1 s.
MIN_QUIET_GAP_SECONDS = 0.5
MIN_GAP_SECONDS = 0.1
MAX_END_MISMATCH_SECONDS = 0.02  # A TextGrid that ends this near its audio's end keeps its length.


@dataclass(frozen=True)
class TextGridStyle:
    """The conventions of a corpus, which the TextGrids written for it follow."""

    tier: str = "phones"
    spellings: dict[str, str] = field(default_factory=dict)  # of classes not written by their names
    encoding: str = "utf-8"


def _split_at_boundaries(
    gaps: list[Segment], segments: list[Segment], centres: np.ndarray
) -> list[Segment]:
    """Split the gaps at the boundaries that the user drew within them, so that these are kept."""
    times = np.array([segment.start for segment in segments[1:]])
    # An earlier run's boundaries separate two of its own labels, which read back as UNREACHED. They
    # lie midway between frames, perhaps rounded to milliseconds by an editor, or, if the aligner
    # drew them, on half a millisecond.
    is_filled = np.array([a.label == b.label == UNREACHED for a, b in pairwise(segments)], bool)
    midpoints = ((centres[1:] + centres[:-1]) / 2).round(4)
    ours = np.concatenate([midpoints + rounding for rounding in (0, -5e-4, 5e-4)]).round(6)
    is_aligned = np.round(1e6 * times) % 1000 == 500
    times = times[~(is_filled & (np.isin(times.round(6), ours) | is_aligned))]
    cuts = ([gap.start, *times[(times > gap.start) & (times < gap.end)], gap.end] for gap in gaps)
    return [Segment(float(start), float(end), "") for own in cuts for start, end in pairwise(own)]


def find_gaps_to_fill(recording: Recording, pauses: Pauses) -> list[Segment]:
    """Return the spans that a model is to label, one by one.

    There are none if the recording is labelled throughout, or has neither labels nor boundaries.
    """
    if not recording.labelled:
        template = recording.template
        if template is None or not template.segments:
            return []
        shift = template.start_time(recording.duration)
        intervals = [Segment(s.start - shift, s.end - shift, s.label) for s in template.segments]
        whole = Segment(0.0, recording.duration, "")
        return _split_at_boundaries([whole], intervals, recording.centres)
    gaps, quiet = pauses.find_gaps(recording), set(pauses.quiet_blanks[recording])
    minima = {gap: MIN_QUIET_GAP_SECONDS if gap in quiet else MIN_GAP_SECONDS for gap in gaps}
    if all(gap.end - gap.start < minima[gap] for gap in gaps):
        return []
    if recording.textgrid is recording.alignment:
        return _split_at_boundaries(gaps, recording.segments, recording.centres)
    return gaps


def _open_textgrid(recording: Recording) -> tuple[TextGrid, Callable[[float], float]]:
    """Return the recording's TextGrid or an empty one, and a function that converts times.

    The function maps a time in the audio, as we decode it, to the time in the TextGrid. A new
    TextGrid for an MP3 follows Praat's decoding, so that it lines up with the sound in Praat.
    """
    source, duration = recording.textgrid, recording.duration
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

    def to_grid_time(time: float) -> float:
        if is_on_praat_axis:  # The span must not change: it identifies Praat's time axis.
            if time <= 0 or time + shift <= 0:
                return first
            if time >= duration or time + shift >= last:
                return last
        if time == duration and abs(time + shift - grid.span[1]) < MAX_END_MISMATCH_SECONDS:
            return grid.span[1]
        return own_times.get(round(time + shift, 7), round(time + shift, 9))

    return grid, to_grid_time


def write_textgrid(
    path: Path,
    recording: Recording,
    style: TextGridStyle,
    phones: list[ScoredSegment],
    words: list[Segment],
    suggestions: list[Segment],
) -> None:
    """Write the recording's own TextGrid, or a new one, with `phones` marked as a model's."""
    grid, to_grid_time = _open_textgrid(recording)

    def convert(segments: list[Segment]) -> list[Segment]:
        return [Segment(to_grid_time(s.start), to_grid_time(s.end), s.label) for s in segments]

    source, target = recording.textgrid, style.tier
    if source and source.tier_names:
        target = source.tier_names[0] if len(source.tier_names) == 1 else str(source.tier)
    if source and source is recording.alignment:
        target = target if recording.gaps else model_tiers.COMPARISON_TIER
    elif recording.gaps and recording.labelled:  # The labels are copied in from another format.
        others = [tier for tier in grid.tiers if tier.name != target or tier.has_points]
        given = Tier(target, trim_overlaps(convert(recording.labelled)))
        grid = grid._replace(tiers=[*others, given])

    spellings = recording.spellings
    phones = [
        ScoredSegment(to_grid_time(start), to_grid_time(end), spellings.get(name, name), confidence)
        for start, end, name, confidence in phones
    ]
    phones = [phone for phone in phones if phone.end > phone.start] or phones
    grid = model_tiers.add_model_labels(grid, target, phones, convert(words))
    if suggestions:
        grid = model_tiers.add_tier(grid, model_tiers.SUGGESTION_TIER, convert(suggestions))
    encoding = common_encoding([style.encoding, source.encoding if source else "ascii"])
    write_text(path, format_textgrid(grid), encoding)
