"""The tiers that an export adds to a TextGrid, and telling a model's labels from a person's.

Every label that a model writes has a provenance mark in the tier "label source". The mark repeats
the label, so an interval whose text or times differ from its mark has been corrected by a person.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from measureprop.speech.formats.segments import UNREACHED, ScoredSegment, Segment, trim_overlaps
from measureprop.speech.formats.textgrid import TextGrid, Tier

SOURCE_TIER = "label source"
CONFIDENCE_TIER = "confidence"
SUGGESTION_TIER = "label next"
COMPARISON_TIER = "model labels"  # It holds the predictions if the user's tier is fully labelled.
WORDS_TIER = "words"
WORD_SOURCE_TIER = "word source"  # It marks the words as "label source" marks the phones.
GIVEN = "given"  # the mark of a person's label
MODEL = "model: "  # The mark of a model's label is this prefix and the label.
SUGGESTION = "suggestion "  # the prefix of every text in the tier "label next"
_Mark = tuple[tuple[float, float], str]  # an interval's rounded times, and the text of its mark


def _format_mark(label: str) -> str:
    return MODEL + (label.strip() or "(blank)")


def _round_times(segment: Segment) -> tuple[float, float]:
    return round(segment.start, 6), round(segment.end, 6)


def _all_match(tier: Tier, pattern: str) -> bool:
    return all(re.fullmatch(pattern, segment.label) for segment in tier.labelled)


def _read_marks(source: Tier) -> set[_Mark]:
    return {(_round_times(mark), mark.label) for mark in source.segments}


def _expected_mark(segment: Segment) -> _Mark:
    """Return the mark that this label would have if a model had written it."""
    return _round_times(segment), _format_mark(segment.label)


def _expected_marks(tier: Tier) -> set[_Mark]:
    return set(map(_expected_mark, tier.labelled))


def _exclude(tiers: list[Tier], unwanted: list[Tier]) -> list[Tier]:
    """Compare by identity, because two tiers of a file may be equal."""
    return [tier for tier in tiers if not any(tier is other for other in unwanted)]


def _holds_marks(tier: Tier) -> bool:
    texts = [segment.label for segment in tier.labelled]
    return not texts or any(text == GIVEN or text.startswith(MODEL) for text in texts)


class Provenance:
    """Identifies the tiers and labels of a TextGrid that an earlier export wrote.

    Tiers are recognised by content as well as by name, because a user may also have a tier called
    "confidence".
    """

    def __init__(self, grid: TextGrid) -> None:
        self._tiers = grid.tiers
        self._sources = self._find(SOURCE_TIER, _holds_marks)
        comparisons = self._find(COMPARISON_TIER, lambda _: bool(self._sources))
        # If there is a comparison tier, the last source tier describes it, and not the user's tier.
        self._label_sources = self._sources[:-1] if comparisons else self._sources
        self._marks = set().union(*map(_read_marks, self._label_sources))
        word_sources = self._find(WORD_SOURCE_TIER, _holds_marks)
        word_marks = [_read_marks(tier._replace(segments=tier.labelled)) for tier in word_sources]
        self._exported = [
            *self._sources,
            *word_sources,
            *self._find(WORDS_TIER, lambda tier: _expected_marks(tier) in word_marks)[-1:],
            *comparisons,
            *self._find(CONFIDENCE_TIER, self._holds_exported_confidences)[-1:],
            *self._find(SUGGESTION_TIER, lambda tier: _all_match(tier, SUGGESTION + ".*")),
        ]

    def _find(self, name: str, is_exported: Callable[[Tier], bool]) -> list[Tier]:
        """Find the exported tiers of this name, to which `add_tier` may have added apostrophes."""
        named = (tier for tier in self._tiers if tier.name.rstrip("'") == name)
        return [tier for tier in named if not tier.has_points and is_exported(tier)]

    def _holds_exported_confidences(self, tier: Tier) -> bool:
        marks = (mark for source in self._sources for mark in source.segments)
        filled = {_round_times(mark) for mark in marks if mark.label != GIVEN}
        n_filled = sum(_round_times(segment) in filled for segment in tier.labelled)
        return _all_match(tier, r"[01]\.\d{3,4}") and 2 * n_filled > len(tier.labelled)

    def user_tiers(self) -> list[Tier]:
        """Return the tiers that no export added."""
        return _exclude(self._tiers, self._exported)

    def tiers_to_keep(self, refilled: list[Tier]) -> list[Tier]:
        """Return the user's tiers, and the marks of model labels in any that isn't `refilled`."""
        others = _exclude(self.user_tiers(), refilled)
        labels = set().union(*map(_expected_marks, others))
        needed = [source for source in self._label_sources if _read_marks(source) & labels]
        return _exclude(self._tiers, _exclude(self._exported, needed))

    def remove_model_labels(self, tier: Tier) -> Tier:
        """Unlabel the intervals that a model filled, unless a person changed or accepted them."""
        segments = [
            s._replace(label=UNREACHED) if _expected_mark(s) in self._marks else s
            for s in tier.segments
        ]
        return tier._replace(segments=segments)

    @property
    def is_unmarked_export(self) -> bool:
        """Whether this file was exported by an early release, which wrote no provenance marks.

        Such a file has confidences with three decimals throughout. Later exports have four, so a
        user can still accept their labels by deleting the marks.
        """

        def is_old_confidence(tier: Tier) -> bool:
            is_covered = 2 * len(tier.labelled) > len(tier.segments) and tier.segments[0].label
            return bool(is_covered) and _all_match(tier, r"[01]\.\d{3}")

        has_phones = any(tier.name == "phones" for tier in self._tiers)
        has_confidence = bool(self._find(CONFIDENCE_TIER, is_old_confidence))
        return has_phones and has_confidence and not self._sources


def add_tier(grid: TextGrid, name: str, segments: list[Segment]) -> TextGrid:
    """Return the grid with a new tier. Apostrophes are appended to its name until it is unique."""
    while any(tier.name == name for tier in grid.tiers):
        name += "'"
    return grid._replace(tiers=[*grid.tiers, Tier(name, trim_overlaps(segments))])


def add_model_labels(
    grid: TextGrid, target: str, predicted: list[ScoredSegment], words: Sequence[Segment] = ()
) -> TextGrid:
    """Put `predicted` into the tier `target`, creating it if needed. Also add their marks."""
    if not any(tier.name == target and not tier.has_points for tier in grid.tiers):
        grid = add_tier(grid, target, [])
        target = grid.tiers[-1].name
    index = next(i for i, t in enumerate(grid.tiers) if t.name == target and not t.has_points)
    tier = grid.tiers[index]
    starts = np.array([segment.start for segment in predicted])
    ends = np.array([segment.end for segment in predicted])

    def is_filled(blank: Segment) -> bool:
        return bool(ends.searchsorted(blank.start, "right") < starts.searchsorted(blank.end))

    given = [segment for segment in tier.labelled if segment.label.strip() != UNREACHED]
    blanks = [s for s in tier.segments if not s.label.strip() and not is_filled(s)]
    added = [Segment(s.start, s.end, s.label) for s in predicted]
    filled = Tier(target, sorted(given + blanks + added))
    grid = grid._replace(tiers=[*grid.tiers[:index], filled, *grid.tiers[index + 1 :]])

    marks = [segment._replace(label=GIVEN) for segment in given]
    marks += [segment._replace(label=_format_mark(segment.label)) for segment in added]
    scored = (segment for segment in predicted if not np.isnan(segment.confidence))
    for name, segments in (
        (WORDS_TIER, list(words)),
        (CONFIDENCE_TIER, [Segment(s.start, s.end, f"{s.confidence:.4f}") for s in scored]),
        (WORD_SOURCE_TIER, [word._replace(label=_format_mark(word.label)) for word in words]),
    ):
        grid = add_tier(grid, name, segments) if segments else grid
    return add_tier(grid, SOURCE_TIER, marks)
