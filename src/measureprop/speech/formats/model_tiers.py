"""The tiers that an export adds to a TextGrid, and telling a model's labels from a person's.

Every label that a model writes has a provenance mark in the tier "label source". The mark repeats
the label, so an interval whose text or times differ from its mark has been corrected by a person.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from measureprop.speech.formats.segment_arrays import Segments, format_rows
from measureprop.speech.formats.segments import UNREACHED, Segment
from measureprop.speech.formats.textgrid import ArrayTier, TextGrid, Tier

SOURCE_TIER = "label source"
CONFIDENCE_TIER = "confidence"
SUGGESTION_TIER = "label next"
COMPARISON_TIER = "model labels"  # It holds the predictions if the user's tier is fully labelled.
WORDS_TIER = "words"
WORD_SOURCE_TIER = "word source"  # It marks the words as "label source" marks the phones.
GIVEN = "given"  # the mark of a person's label
MODEL = "model: "  # The mark of a model's label is this prefix and the label.
SUGGESTION = "suggestion "  # the prefix of every text in the tier "label next"
# A plain TextGrid has no tier for marks, so the model's times carry a watermark: each lies 1 ns
# after a multiple of 0.1 ms. Praat preserves that when it saves the file.
TIME_MARK = 1e-9
MIN_MARKED_SHARE = 0.001  # Up to 0.1% of a long tier's times may match the watermark by chance.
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


def _keep_last(tiers: list[Tier]) -> list[Tier]:
    """Keep each speaker's last tier."""
    return list({tier.speaker_in_name: tier for tier in tiers}.values())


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
        # A speaker's last source tier describes their comparison tier if they have one.
        compared = {tier.speaker_in_name for tier in comparisons}
        of_comparisons = [t for t in _keep_last(self._sources) if t.speaker_in_name in compared]
        self._label_sources = _exclude(self._sources, of_comparisons)
        self._marks = set().union(*map(_read_marks, self._label_sources))
        word_sources = self._find(WORD_SOURCE_TIER, _holds_marks)
        word_marks = [_read_marks(tier._replace(segments=tier.labelled)) for tier in word_sources]
        self._exported = [
            *self._sources,
            *word_sources,
            *_keep_last(self._find(WORDS_TIER, lambda tier: _expected_marks(tier) in word_marks)),
            *comparisons,
            *_keep_last(self._find(CONFIDENCE_TIER, self._holds_exported_confidences)),
            *self._find(SUGGESTION_TIER, lambda tier: _all_match(tier, SUGGESTION + ".*")),
        ]

    def _find(self, name: str, is_exported: Callable[[Tier], bool]) -> list[Tier]:
        """Find the exported tiers of this name, ignoring a speaker prefix and any apostrophes."""
        named = (t for t in self._tiers if t.name_without_speaker.rstrip("'") == name)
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

    def measure_model_labels(self, tiers: list[Tier]) -> dict[str, float]:
        """Return the total seconds of each unchanged model label in these tiers, blanks too."""
        seconds: dict[str, float] = defaultdict(float)
        for segment in (segment for tier in tiers for segment in tier.segments):
            if _expected_mark(segment) in self._marks:
                seconds[segment.label.strip()] += segment.end - segment.start
        return dict(seconds)

    def is_unmarked_export(self, label_tiers: list[Tier]) -> bool:
        """Return whether a model wrote labels in this file, but no tier says which they are.

        A plain export is known by its times. One by an early release has confidences with three
        decimals throughout. Later exports have four, so deleting their marks accepts them.
        """

        def is_old_confidence(tier: Tier) -> bool:
            is_covered = 2 * len(tier.labelled) > len(tier.segments) and tier.segments[0].label
            return bool(is_covered) and _all_match(tier, r"[01]\.\d{3}")

        has_phones = any(tier.name == "phones" for tier in self._tiers)
        has_confidence = bool(self._find(CONFIDENCE_TIER, is_old_confidence))
        is_export = (has_phones and has_confidence) or any(map(_has_marked_times, label_tiers))
        return is_export and not self._sources


def mark_times(times: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Add the watermark of a plain TextGrid to the times, except to those among `fixed`."""
    return np.where(np.isin(times, fixed), times, (times.round(4) + TIME_MARK).round(9))


def _has_marked_times(tier: Tier) -> bool:
    ends = Segments.from_rows(tier.segments).ends
    return bool(np.sum(mark_times(ends, np.zeros(0)) == ends) > MIN_MARKED_SHARE * len(ends))


def drop_unreached(tier: ArrayTier) -> ArrayTier:
    """Drop the intervals that `remove_model_labels` has relabelled as `UNREACHED`."""
    return tier._replace(segments=tier.segments[tier.segments.labels != UNREACHED])


def add_tier(tiers: list[ArrayTier], name: str, segments: Segments) -> None:
    """Append a tier. Apostrophes are appended to its name until it is unique."""
    while any(tier.name == name for tier in tiers):
        name += "'"
    tiers.append(ArrayTier(name, segments.trim_overlaps()))


def add_model_labels(
    tiers: list[ArrayTier], prefix: str, target: str, predicted: Segments, words: Segments
) -> None:
    """Put `predicted` into the tier `target`, creating it if needed, and append their marks.

    The names of the appended tiers start with `prefix`, which names the speaker if needed.
    """
    index = next((i for i, t in enumerate(tiers) if t.name == target and not t.has_points), -1)
    if index < 0:
        add_tier(tiers, target, Segments.from_rows([]))
    own = tiers[index].segments
    is_blank = own.map_labels(str.strip) == ""
    given, blanks = own[~is_blank], own[is_blank]
    n_before = predicted.ends.searchsorted(blanks.starts, "right")
    unfilled = blanks[n_before >= predicted.starts.searchsorted(blanks.ends)]
    tiers[index] = tiers[index]._replace(segments=Segments.join([given, unfilled, predicted]))

    def mark(segments: Segments) -> Segments:
        return replace(segments, labels=segments.map_labels(_format_mark))

    scored = predicted[~np.isnan(predicted.confidences)]
    confidences = np.array(format_rows("%.4f ", scored.confidences).split(), object)
    given = replace(given, labels=np.full(len(given), GIVEN, object))
    for name, segments in (
        (WORDS_TIER, words),
        (CONFIDENCE_TIER, replace(scored, labels=confidences)),
        (WORD_SOURCE_TIER, mark(words)),
        (SOURCE_TIER, Segments.join([given, mark(predicted)])),
    ):
        if len(segments):
            add_tier(tiers, prefix + name, segments)
