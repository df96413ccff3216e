"""The tiers that a run adds to a TextGrid, and telling a model's labels from a person's.

Every label that a model writes has a mark in the tier "label source". The mark repeats the label,
so an interval whose text or times no longer agree with its mark has been corrected by a person.
"""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from measureprop.speech.segments import UNREACHED, ScoredSegment, Segment, without_overlaps
from measureprop.speech.textgrid import TextGrid, Tier

SOURCE_TIER = "label source"
CONFIDENCE_TIER = "confidence"
SUGGESTION_TIER = "label next"
COMPARISON_TIER = "model labels"  # beside a tier that the user has labelled in full
GIVEN = "given"
MODEL = "model: "
SUGGESTION = "suggestion "


def _mark(label: str) -> str:
    return MODEL + (label.strip() or "(blank)")


def _times(segment: Segment) -> tuple[float, float]:
    return round(segment.start, 6), round(segment.end, 6)


def _all_match(tier: Tier, pattern: str) -> bool:
    return all(re.fullmatch(pattern, segment.label) for segment in tier.labelled)


def _last_named(tiers: list[Tier], name: str, is_ours: Callable[[Tier], bool]) -> Tier | None:
    """Where the user has a tier of this name, ours comes later, with apostrophes added."""
    named = (tier for tier in tiers[::-1] if tier.name.rstrip("'") == name and not tier.has_points)
    return next(filter(is_ours, named), None)


def _holds_marks(tier: Tier) -> bool:
    texts = [segment.label for segment in tier.labelled]
    return not texts or any(text == GIVEN or text.startswith(MODEL) for text in texts)


class Provenance:
    """Which tiers and labels of a TextGrid an earlier run wrote.

    Tiers are known by their content as well as their name, since users have tiers called
    "confidence" too.
    """

    def __init__(self, grid: TextGrid) -> None:
        self._tiers = grid.tiers
        self._source = _last_named(grid.tiers, SOURCE_TIER, _holds_marks)
        marks = self._source.segments if self._source else []
        self._marks = {_times(mark): mark.label for mark in marks if mark.label != GIVEN}

    def _holds_our_confidences(self, tier: Tier) -> bool:
        n_marked = sum(_times(segment) in self._marks for segment in tier.labelled)
        return _all_match(tier, r"[01]\.\d{3,4}") and 2 * n_marked > len(tier.labelled)

    def users_tiers(self) -> list[Tier]:
        """All but the tiers that each run writes afresh."""
        ours = [
            self._source,
            _last_named(self._tiers, CONFIDENCE_TIER, self._holds_our_confidences),
            _last_named(self._tiers, SUGGESTION_TIER, lambda t: _all_match(t, SUGGESTION + ".*")),
            _last_named(self._tiers, COMPARISON_TIER, lambda tier: self._source is not None),
        ]
        return [tier for tier in self._tiers if not any(tier is own for own in ours)]

    def without_model_labels(self, tier: Tier) -> Tier:
        """Unlabel the intervals that a run filled, and that nobody has changed or accepted."""
        segments = [
            segment._replace(label=UNREACHED)
            if self._marks.get(_times(segment)) == _mark(segment.label)
            else segment
            for segment in tier.segments
        ]
        return tier._replace(segments=segments)

    @property
    def is_unmarked_export(self) -> bool:
        """Whether this is an export from before all of them had marks.

        Those have a confidence with three decimals throughout. Later ones have four, so that
        deleting their marks still accepts their labels.
        """

        def is_theirs(tier: Tier) -> bool:
            is_covered = 2 * len(tier.labelled) > len(tier.segments) and tier.segments[0].label
            return bool(is_covered) and _all_match(tier, r"[01]\.\d{3}")

        has_phones = any(tier.name == "phones" for tier in self._tiers)
        confidence = _last_named(self._tiers, CONFIDENCE_TIER, is_theirs)
        return self._source is None and has_phones and confidence is not None


def with_tier(grid: TextGrid, name: str, segments: list[Segment]) -> TextGrid:
    """Add a tier, under a name that no other has."""
    while any(tier.name == name for tier in grid.tiers):
        name += "'"
    return grid._replace(tiers=[*grid.tiers, Tier(name, without_overlaps(segments))])


def with_model_labels(grid: TextGrid, target: str, filling: list[ScoredSegment]) -> TextGrid:
    """Put `filling` into the tier `target`, or a new one, and add the confidences and marks."""
    if not any(tier.name == target and not tier.has_points for tier in grid.tiers):
        grid = with_tier(grid, target, [])
        target = grid.tiers[-1].name
    place = next(i for i, t in enumerate(grid.tiers) if t.name == target and not t.has_points)
    tier = grid.tiers[place]
    starts = np.array([segment.start for segment in filling])
    ends = np.array([segment.end for segment in filling])

    def is_filled(blank: Segment) -> bool:
        return bool(ends.searchsorted(blank.start, "right") < starts.searchsorted(blank.end))

    given = [segment for segment in tier.labelled if segment.label.strip() != UNREACHED]
    blanks = [s for s in tier.segments if not s.label.strip() and not is_filled(s)]
    added = [Segment(s.start, s.end, s.label) for s in filling]
    filled = Tier(target, sorted(given + blanks + added))
    grid = grid._replace(tiers=[*grid.tiers[:place], filled, *grid.tiers[place + 1 :]])

    marks = [segment._replace(label=GIVEN) for segment in given]
    marks += [segment._replace(label=_mark(segment.label)) for segment in added]
    if not np.isnan(filling[0].confidence):
        confidences = [Segment(s.start, s.end, f"{s.confidence:.4f}") for s in filling]
        grid = with_tier(grid, CONFIDENCE_TIER, confidences)
    return with_tier(grid, SOURCE_TIER, marks)
