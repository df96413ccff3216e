"""`Segments`, which holds many segments as arrays, and operations on whole tiers of them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np

from measureprop.core.sequences import find_boundaries
from measureprop.speech.formats.segments import OPEN_END, ScoredSegment, Segment, Span

SLIVER_SECONDS = 0.009  # An overlay drops any remnant of a segment that is shorter than a frame.
# It also drops a remnant of up to 30 ms, if most of the segment lies outside the span.
MAX_REMNANT_SECONDS = 0.03


@dataclass(frozen=True)
class Segments:
    """Segments in order of time. Most operations require that they don't overlap."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray  # of Python strings
    confidences: np.ndarray  # NaN for a person's labels, and if the model gives no probabilities

    @classmethod
    def from_rows(cls, rows: Iterable[Span | Segment | ScoredSegment]) -> Self:
        """Convert tuples of one type, and keep their order. A span gets an empty label."""
        starts, ends, *rest = list(zip(*rows, strict=True)) or ((), ())
        labels = np.array(rest[0] if rest else [""] * len(starts), object)
        confidences = np.array(rest[1] if rest[1:] else [np.nan] * len(starts), float)
        return cls(np.array(starts, float), np.array(ends, float), labels, confidences)

    @classmethod
    def from_times(cls, starts: np.ndarray, ends: np.ndarray) -> Self:
        return cls(starts, ends, np.full(len(starts), "", object), np.full(len(starts), np.nan))

    @classmethod
    def join(cls, parts: Iterable["Segments"]) -> "Segments":
        """Concatenate the parts, which must each be sorted, and sort the result by time."""
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return filled[0] if filled else cls.from_rows([])
        columns = zip(*(part.columns for part in filled), strict=True)
        joined = cls(*map(np.concatenate, columns))
        return joined[np.lexsort((joined.ends, joined.starts))]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: np.ndarray | slice) -> "Segments":
        return Segments(*(column[index] for column in self.columns))

    @property
    def columns(self) -> tuple[np.ndarray, ...]:
        return self.starts, self.ends, self.labels, self.confidences

    @property
    def durations(self) -> np.ndarray:
        return self.ends - self.starts

    @property
    def midpoints(self) -> np.ndarray:
        return (self.starts + self.ends) / 2

    def to_rows(self) -> list[ScoredSegment]:
        return list(map(ScoredSegment, *(column.tolist() for column in self.columns)))

    def with_boundaries(self, inner_times: np.ndarray | list[float]) -> Self:
        """Move the boundaries between adjacent segments. The first start and last end stay."""
        times = np.concatenate([self.starts[:1], inner_times, self.ends[-1:]])
        return replace(self, starts=times[:-1], ends=times[1:])

    def convert_times(self, convert: Callable[[np.ndarray], np.ndarray]) -> Self:
        starts, ends = convert(np.stack([self.starts, self.ends]))
        return replace(self, starts=starts, ends=ends)

    def map_labels(self, function: Callable[[str], object], dtype: type = object) -> np.ndarray:
        """Return the function's value for each label. It is called once for each distinct one."""
        values = {label: function(label) for label in set(self.labels)}
        return np.array(list(map(values.__getitem__, self.labels)), dtype)

    def rename(self, names: Mapping[str, str]) -> Self:
        return replace(self, labels=self.map_labels(lambda label: names.get(label, label)))

    def locate(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the segment that holds each time, or -1."""
        index = self.starts.searchsorted(times, "right") - 1
        return np.where(times < np.append(self.ends, -np.inf)[index], index, -1)

    def find_gaps(self) -> "Segments":
        """Return the spans that no segment covers. The segments may overlap.

        The first and the last gap reach far beyond the ends of any recording.
        """
        starts = np.append(-OPEN_END, np.maximum.accumulate(self.ends))
        ends = np.append(self.starts, 2 * OPEN_END)
        return Segments.from_times(starts[ends > starts], ends[ends > starts])

    def merge(self) -> "Segments":
        """Return the spans that any segment covers. The segments may overlap."""
        gaps = self.find_gaps()
        return Segments.from_times(gaps.ends[:-1], gaps.starts[1:])

    def clip(self, spans: "Segments") -> "Segments":
        """Return the parts of the segments that lie within the spans."""
        firsts = self.ends.searchsorted(spans.starts, "right")
        counts = np.maximum(self.starts.searchsorted(spans.ends) - firsts, 0)
        span = np.repeat(np.arange(len(spans)), counts)
        parts = self[np.arange(len(span)) + (firsts + counts - np.cumsum(counts))[span]]
        starts = np.maximum(parts.starts, spans.starts[span])
        return replace(parts, starts=starts, ends=np.minimum(parts.ends, spans.ends[span]))

    def drop_shorter(self, seconds: float) -> "Segments":
        """Keep only the segments that last longer than `seconds`, so 0 drops the empty ones."""
        return self[self.durations > seconds]

    def trim_overlaps(self) -> "Segments":
        """Trim each segment to start after the ones before, as the intervals of a tier must."""
        earlier_ends = np.append(-np.inf, np.maximum.accumulate(self.ends))[:-1]
        return replace(self, starts=np.maximum(self.starts, earlier_ends)).drop_shorter(0)


def merge_frames(
    labels: np.ndarray, confidence: np.ndarray, centres: np.ndarray, span: Span
) -> Segments:
    """Merge frames into segments that cover `span`, each with its frames' mean confidence."""
    changes = find_boundaries(labels)
    boundaries = ((centres[changes] + centres[changes - 1]) / 2).round(4)
    times, firsts = np.concatenate([span[:1], boundaries, span[1:]]), np.append(0, changes)
    means = np.add.reduceat(confidence, firsts, dtype=float) / np.diff(firsts, append=len(labels))
    return Segments(times[:-1], times[1:], labels[firsts].astype(object), means)


def overlay(below: Segments, above: Segments, spans: Segments) -> Segments:
    """Cover each span with the segments `above`, and fill what they leave open from `below`."""
    below, parts = below.clip(spans), above.clip(spans).drop_shorter(SLIVER_SECONDS / 2)
    if not len(parts):
        return below
    below, owners = below.clip(parts.find_gaps()), spans.locate(parts.midpoints)
    is_untouched = ~np.isin(spans.locate(below.midpoints), owners)
    # If a person has labelled most of an aligned phone, its remnant must not become a second phone.
    halves = above.durations[above.locate(parts.midpoints)] / 2
    is_remnant = parts.durations < np.minimum(halves, MAX_REMNANT_SECONDS)
    parts = parts[~(is_remnant & np.isin(owners, owners[~is_remnant]))]
    kept = Segments.join([parts, below[is_untouched | (below.durations > SLIVER_SECONDS)]])
    # Each segment is extended over any sliver that was dropped beside it.
    span = spans.locate(kept.midpoints)
    starts = np.where(np.diff(span, prepend=-1), spans.starts[span], kept.starts)
    ends = np.where(np.diff(span, append=-1), spans.ends[span], np.roll(starts, -1))
    return replace(kept, starts=starts, ends=ends)


def format_rows(template: str, *columns: np.ndarray) -> str:
    """Repeat a %-template for each row of the columns, in one call of the formatter."""
    cells = chain.from_iterable(zip(*(column.tolist() for column in columns), strict=True))
    return (template * len(columns[0])) % tuple(cells)


def format_ctm(name: str, segments: Segments, channel: int = 0) -> str:
    """Format a line for each segment of the recording `name`. A CTM counts channels from 1."""
    template = f"{name.replace('%', '%%')} {channel + 1} %.4f %.4f %s %.3f\n"
    labels = segments.map_labels(lambda label: "_".join(label.split()))
    lines = format_rows(template, segments.starts, segments.durations, labels, segments.confidences)
    return lines.replace(" nan\n", "\n")
