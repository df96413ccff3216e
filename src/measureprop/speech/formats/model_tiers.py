"""The tiers that a run adds to a TextGrid, and telling a model's labels from a person's.

Every label that a model writes has a mark in the tier "label source". The mark repeats the label,
so an interval whose text or times no longer agree with its mark has been corrected by a person.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from measureprop.speech.formats.segments import UNREACHED, ScoredSegment, Segment, trim_overlaps
from measureprop.speech.formats.textgrid import TextGrid, Tier

SOURCE_TIER = "label source"
CONFIDENCE_TIER = "confidence"
SUGGESTION_TIER = "label next"
COMPARISON_TIER = "model labels"  # beside a tier that the user has labelled in full
WORDS_TIER = "words"
WORD_SOURCE_TIER = "word source"  # It marks the words as "label source" marks the phones.
GIVEN = "given"
MODEL = "model: "
SUGGESTION = "suggestion "


def _mark(label: str) -> str:
    return MODEL + (label.strip() or "(blank)")


def _times(segment: Segment) -> tuple[float, float]:
    return round(segment.start, 6), round(segment.end, 6)


def _all_match(tier: Tier, pattern: str) -> bool:
    return all(re.fullmatch(pattern, segment.label) for segment in tier.labelled)


def _named(tiers: list[Tier], name: str, is_ours: Callable[[Tier], bool]) -> list[Tier]:
    """Find our tiers of this name. It has apostrophes added where the user has one so named."""
    named = (tier for tier in tiers if tier.name.rstrip("'") == name and not tier.has_points)
    return list(filter(is_ours, named))


def _marks_in(source: Tier) -> set[tuple[tuple[float, float], str]]:
    return {(_times(mark), mark.label) for mark in source.segments}


def _marks_for(tier: Tier) -> set[tuple[tuple[float, float], str]]:
    """Return the marks that the tier's labels would have if a model had written them."""
    return {(_times(segment), _mark(segment.label)) for segment in tier.labelled}


def _without(tiers: list[Tier], unwanted: list[Tier]) -> list[Tier]:
    return [tier for tier in tiers if not any(tier is other for other in unwanted)]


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
        self._sources = _named(grid.tiers, SOURCE_TIER, _holds_marks)
        comparisons = _named(grid.tiers, COMPARISON_TIER, lambda _: bool(self._sources))
        # The last marks of a file with a comparison are that tier's, and say nothing of the user's.
        self._marking = self._sources[:-1] if comparisons else self._sources
        self._marks = set().union(*map(_marks_in, self._marking))
        word_sources = _named(grid.tiers, WORD_SOURCE_TIER, _holds_marks)
        word_marks = [
            _marks_in(source._replace(segments=source.labelled)) for source in word_sources
        ]
        self._ours = [
            *self._sources,
            *word_sources,
            *_named(grid.tiers, WORDS_TIER, lambda tier: _marks_for(tier) in word_marks)[-1:],
            *comparisons,
            *_named(grid.tiers, CONFIDENCE_TIER, self._holds_our_confidences)[-1:],
            *_named(grid.tiers, SUGGESTION_TIER, lambda tier: _all_match(tier, SUGGESTION + ".*")),
        ]

    def _holds_our_confidences(self, tier: Tier) -> bool:
        marks = (mark for source in self._sources for mark in source.segments)
        filled = {_times(mark) for mark in marks if mark.label != GIVEN}
        n_filled = sum(_times(segment) in filled for segment in tier.labelled)
        return _all_match(tier, r"[01]\.\d{3,4}") and 2 * n_filled > len(tier.labelled)

    def users_tiers(self) -> list[Tier]:
        """Return all but the tiers that a run has added."""
        return _without(self._tiers, self._ours)

    def tiers_to_keep(self, refilled: list[Tier]) -> list[Tier]:
        """Return the user's tiers, and the marks of model labels in any that won't be refilled."""
        others = _without(self.users_tiers(), refilled)
        labels = set().union(*map(_marks_for, others))
        needed = [source for source in self._marking if _marks_in(source) & labels]
        return _without(self._tiers, _without(self._ours, needed))

    def without_model_labels(self, tier: Tier) -> Tier:
        """Unlabel the intervals that a run filled, and that nobody has changed or accepted."""
        segments = [
            s._replace(label=UNREACHED) if (_times(s), _mark(s.label)) in self._marks else s
            for s in tier.segments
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
        has_confidence = bool(_named(self._tiers, CONFIDENCE_TIER, is_theirs))
        return has_phones and has_confidence and not self._sources


def add_tier(grid: TextGrid, name: str, segments: list[Segment]) -> TextGrid:
    """Add a tier, under a name that no other has."""
    while any(tier.name == name for tier in grid.tiers):
        name += "'"
    return grid._replace(tiers=[*grid.tiers, Tier(name, trim_overlaps(segments))])


def add_model_labels(
    grid: TextGrid, target: str, filling: list[ScoredSegment], words: Sequence[Segment] = ()
) -> TextGrid:
    """Put `filling` into the tier `target`, or a new one. Add any words, confidences and marks."""
    if not any(tier.name == target and not tier.has_points for tier in grid.tiers):
        grid = add_tier(grid, target, [])
        target = grid.tiers[-1].name
    index = next(i for i, t in enumerate(grid.tiers) if t.name == target and not t.has_points)
    tier = grid.tiers[index]
    starts = np.array([segment.start for segment in filling])
    ends = np.array([segment.end for segment in filling])

    def is_filled(blank: Segment) -> bool:
        return bool(ends.searchsorted(blank.start, "right") < starts.searchsorted(blank.end))

    given = [segment for segment in tier.labelled if segment.label.strip() != UNREACHED]
    blanks = [s for s in tier.segments if not s.label.strip() and not is_filled(s)]
    added = [Segment(s.start, s.end, s.label) for s in filling]
    filled = Tier(target, sorted(given + blanks + added))
    grid = grid._replace(tiers=[*grid.tiers[:index], filled, *grid.tiers[index + 1 :]])

    marks = [segment._replace(label=GIVEN) for segment in given]
    marks += [segment._replace(label=_mark(segment.label)) for segment in added]
    scored = (segment for segment in filling if not np.isnan(segment.confidence))
    further = {
        WORDS_TIER: list(words),
        CONFIDENCE_TIER: [Segment(s.start, s.end, f"{s.confidence:.4f}") for s in scored],
        WORD_SOURCE_TIER: [word._replace(label=_mark(word.label)) for word in words],
    }
    for name, segments in further.items():
        grid = add_tier(grid, name, segments) if segments else grid
    return add_tier(grid, SOURCE_TIER, marks)
