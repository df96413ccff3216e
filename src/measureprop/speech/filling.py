"""TextGrids in which a model has filled what the user left empty."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from praatio import textgrid

from measureprop.speech.segments import UNREACHED, ScoredSegment, Segment
from measureprop.speech.textgrid import Tier

SOURCE_TIER = "label source"
CONFIDENCE_TIER = "confidence"
GIVEN = "given"


def _mark(label: str) -> str:
    """It repeats the label, so that a correction shows."""
    return f"model: {label}"


def without_model_labels(tier: Tier, tiers: list[Tier]) -> Tier:
    """Unlabel the intervals that an earlier run filled, and that the user has not touched since."""
    marks = {
        (round(start, 6), round(end, 6), text)
        for other in tiers
        if other.name == SOURCE_TIER
        for start, end, text in other.segments
    }
    if not marks:
        return tier
    segments = [
        Segment(
            start,
            end,
            UNREACHED if (round(start, 6), round(end, 6), _mark(label)) in marks else label,
        )
        for start, end, label in tier.segments
    ]
    return tier._replace(segments=segments)


def _without_overlaps(segments: list[Segment]) -> list[Segment]:
    """A CTM's rounding leaves small ones, which a TextGrid can't hold."""
    kept: list[Segment] = []
    for start, end, label in sorted(segments):
        start = max(start, kept[-1].end) if kept else start
        if label and end > start:
            kept.append(Segment(start, end, label))
    return kept


def _save(path: Path, tiers: list[Tier], duration: float) -> None:
    times = [time for tier in tiers for segment in tier.segments for time in segment[:2]]
    first, last = min(0, *times), max(duration, *times)
    grid = textgrid.Textgrid(first, last)
    for tier in tiers:
        name = tier.name
        while name in grid.tierNames:  # praatio needs them to differ
            name += "'"
        if tier.has_points:
            points = [(time, label) for time, _, label in tier.segments]
            grid.addTier(textgrid.PointTier(name, points, first, last))
        else:
            grid.addTier(textgrid.IntervalTier(name, _without_overlaps(tier.segments), first, last))
    grid.save(str(path), format="long_textgrid", includeBlankSpaces=True)


def write_filled(
    path: Path, tiers: list[Tier], target: str, filling: list[ScoredSegment], duration: float
) -> None:
    """The user's `tiers`, with `filling` added to the one named `target`, or as a new one."""
    names = [tier.name for tier in tiers]
    if SOURCE_TIER in names:
        tiers = [tier for tier in tiers if tier.name not in (SOURCE_TIER, CONFIDENCE_TIER)]
    if target not in names:
        tiers = [*tiers, Tier(target, [])]
    place = next(i for i, tier in enumerate(tiers) if tier.name == target and not tier.has_points)
    given = [s for s in tiers[place].segments if s.label.strip() not in ("", UNREACHED)]

    filled = Tier(target, given + [Segment(s.start, s.end, s.label) for s in filling])
    sources = [segment._replace(label=GIVEN) for segment in given]
    sources += [Segment(s.start, s.end, _mark(s.label)) for s in filling]
    tiers = [*tiers[:place], filled, *tiers[place + 1 :], Tier(SOURCE_TIER, sources)]
    if not np.isnan(filling[0].confidence):
        confidences = [Segment(s.start, s.end, f"{s.confidence:.3f}") for s in filling]
        tiers.append(Tier(CONFIDENCE_TIER, confidences))
    _save(path, tiers, duration)
