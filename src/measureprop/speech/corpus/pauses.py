"""Deciding which blanks in the alignments are pauses, and which are yet to be labelled.

Praat users and many aligners leave pauses blank. So does someone who has labelled only part of a
recording. The sound tells the two apart.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from measureprop.features.framing import STEP_SECONDS
from measureprop.speech.formats.loudness import Loudness
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.segments import UNREACHED, Segment

PAUSE = "sil"
LONGEST_PAUSE = 5.0  # seconds; a longer blank could hide faint speech, so the model labels it
SHORTEST_MEAN_PAUSE = 0.2  # seconds; quiet phones are shorter
MIN_QUIET_SHARE = 0.9  # A label stands for pauses only if this share of its segments is quiet.
# Pause labels with less than this share of the blanks' time are strays.
MIN_LABELLED_SHARE = 0.25
MIN_PAUSE_SHARE = 0.05  # Under this share of the labelled time, pauses are too few to learn from.
MAX_HEARD = 20  # The loudness of so many recordings is measured, to find the labels of pauses.


def seconds_in(segments: Iterable[Segment]) -> float:
    return sum(segment.end - segment.start for segment in segments)


def uncovered(segments: list[Segment], duration: float) -> list[Segment]:
    """Find the empty intervals, and the gaps that other formats leave instead of them."""
    filled = sorted(s for s in segments if s.label and s.end > s.start)
    starts = [0.0, *(segment.end for segment in filled)]
    ends = [*(segment.start for segment in filled), duration]
    gaps = (Segment(start, end, "") for start, end in zip(starts, ends, strict=True))
    return [gap for gap in gaps if gap.end - gap.start > STEP_SECONDS + 1e-3]


@dataclass
class Annotated:
    """A recording's alignment in seconds, with the user's own spelling of the labels."""

    segments: list[Segment]
    duration: float
    listen: Callable[[list[Segment]], Loudness]

    @cached_property
    def labelled(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.label not in ("", UNREACHED)]

    @cached_property
    def blanks(self) -> list[Segment]:
        return uncovered(self.segments, self.duration) if self.labelled else []

    @cached_property
    def quiet_blanks(self) -> list[Segment]:
        short = [blank for blank in self.blanks if blank.end - blank.start <= LONGEST_PAUSE]
        return list(filter(self.loudness().is_quiet, short)) if short else []

    def loudness(self) -> Loudness:
        return self.listen(self.labelled)


def _labels_that_sound_like_pauses(recordings: list[Annotated]) -> set[str]:
    heard: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    for recording in recordings[:: len(recordings) // MAX_HEARD + 1]:
        loudness = recording.loudness()
        for segment in recording.labelled:
            heard[segment.label].append((segment.end - segment.start, loudness.is_quiet(segment)))
    least = (SHORTEST_MEAN_PAUSE, MIN_QUIET_SHARE)
    return {label for label, facts in heard.items() if (np.mean(facts, axis=0) >= least).all()}


class Pauses:
    """How a corpus marks its pauses.

    Quiet blanks are a class of pauses, unless the corpus has a label for pauses. Naming an
    `empty_label` makes them that class in any case.
    """

    def __init__(
        self, recordings: list[Annotated], rename: Callable[[str], str], empty_label: str | None
    ) -> None:
        recordings = [recording for recording in recordings if recording.labelled]
        self._rename = rename
        self._has_name = bool(empty_label)
        names = {segment.label for recording in recordings for segment in recording.labelled}
        is_pause = PAUSE_NAME.fullmatch
        self._labels = {name for name in names if is_pause(name) or is_pause(rename(name))}
        if not self._labels and any(recording.blanks for recording in recordings):
            self._labels = _labels_that_sound_like_pauses(recordings)
        self._seconds = self._seconds_by_label(recordings)
        commonest = max(self._seconds, key=self._seconds.__getitem__, default="")
        self.name = empty_label or rename(commonest) or PAUSE

        labelled_seconds = sum(self._seconds.values())
        blank_seconds = sum(seconds_in(recording.quiet_blanks) for recording in recordings)
        self._are_blank = self._has_name or labelled_seconds <= MIN_LABELLED_SHARE * blank_seconds
        all_seconds = sum(seconds_in(recording.labelled) for recording in recordings)
        self._has_examples = labelled_seconds + blank_seconds > MIN_PAUSE_SHARE * all_seconds

    def _seconds_by_label(self, recordings: list[Annotated]) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        for recording in recordings:
            for start, end, label in recording.labelled:
                if label in self._labels:
                    seconds[label] += end - start
        return seconds

    def blank_in(self, recording: Annotated) -> list[Segment]:
        """Return the blanks that the user left for pauses."""
        blanks = recording.quiet_blanks if self._are_blank else []
        return [blank._replace(label=self.name) for blank in blanks]

    def gaps_in(self, recording: Annotated) -> list[Segment]:
        """Return the spans that are neither labelled nor left for pauses."""
        return uncovered(recording.labelled + self.blank_in(recording), recording.duration)

    def unmarked_in(self, recording: Annotated) -> list[Segment]:
        """Find silences within longer blanks, if there are too few other examples of pauses."""
        if self._has_examples or not recording.labelled:
            return []
        gaps = self.gaps_in(recording)
        loudness = recording.loudness() if gaps else None
        silences = [s for gap in gaps if loudness for s in loudness.find_silences(gap)]
        return [silence._replace(label=self.name) for silence in silences]

    def spellings_in_new_files(self) -> dict[str, str]:
        """Return the classes that a new TextGrid writes otherwise than by their names."""
        return {self.name: ""} if self._are_blank and not self._has_name else {}

    def spellings_in(self, recording: Annotated) -> dict[str, str]:
        """Return how the user writes each class of pauses, here or else in the whole corpus."""
        own = self._seconds_by_label([recording])
        if not own and (self._are_blank or recording.quiet_blanks):
            return dict.fromkeys([self.name, *map(self._rename, self._labels)], "")
        by_use = sorted(self._seconds, key=lambda label: (own.get(label, 0), self._seconds[label]))
        spellings = {self._rename(label): label for label in by_use}
        if seconds_in(self.blank_in(recording)) > sum(own.values()):
            spellings[self.name] = ""
        return {self.name: ""} | spellings
