"""Deciding which blanks between labels are pauses, and which are gaps for a model to label.

Praat users and many aligners leave pauses blank. So does someone who has labelled only part of a
recording. The loudness of a blank tells the two cases apart.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np

from measureprop.features.framing import STEP_SECONDS
from measureprop.speech.corpus.frames import FrameStore
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.segments import UNREACHED, Segment
from measureprop.speech.recording import Recording

DEFAULT_PAUSE = "sil"
MAX_PAUSE_SECONDS = 5.0  # A longer blank could hide faint speech, so the model labels it.
# A label is recognised as a pause by its sound if its segments average 0.2 s, which is longer than
# quiet phones last, and 90% of them are quiet. This is measured on at most 20 recordings.
MIN_MEAN_PAUSE_SECONDS = 0.2
MIN_QUIET_SHARE = 0.9
MAX_MEASURED_RECORDINGS = 20
# A corpus counts as labelling its pauses if those labels last over 25% as long as its quiet blanks.
MIN_LABELLED_SHARE = 0.25
# There are too few pauses to learn from if they make up under 5% of the labelled time.
MIN_PAUSE_SHARE = 0.05
# A recording is partly labelled if it has a quiet gap of 0.5 s, or any other gap of 0.1 s.
MIN_QUIET_GAP_SECONDS = 0.5
MIN_GAP_SECONDS = 0.1


def total_seconds(segments: Iterable[Segment]) -> float:
    return sum(segment.end - segment.start for segment in segments)


def find_blanks(segments: list[Segment], duration: float) -> list[Segment]:
    """Find the spans of over one frame that no label covers."""
    filled = sorted(s for s in segments if s.label and s.end > s.start)
    starts = [0.0, *(segment.end for segment in filled)]
    ends = [*(segment.start for segment in filled), duration]
    blanks = (Segment(start, end, "") for start, end in zip(starts, ends, strict=True))
    return [blank for blank in blanks if blank.end - blank.start > STEP_SECONDS + 1e-3]


def _is_export_by_speaker(recording: Recording) -> bool:
    """Return whether its label file is an export with a tier for each speaker.

    Such tiers are blank outside the speaker's turns, so their blanks say nothing about pauses.
    """
    alignment = recording.alignment
    return bool(alignment and alignment.model_seconds and any(alignment.speakers))


class Pauses:
    """How a corpus marks its pauses.

    Quiet blanks are a class of pauses, unless the corpus has a label for pauses. Naming an
    `empty_label` makes them that class in any case.
    """

    def __init__(self, store: FrameStore, rename: Callable[[str], str], empty_label: str) -> None:
        self._store, self._rename, self._has_empty_label = store, rename, bool(empty_label)
        recordings = [recording for recording in store.recordings if recording.labelled]
        blanks = {r: find_blanks(r.segments, r.duration) for r in recordings}
        self.quiet_blanks = {r: self._keep_quiet(r, blanks.get(r, [])) for r in store.recordings}

        names = {segment.label for recording in recordings for segment in recording.labelled}
        is_pause = PAUSE_NAME.fullmatch
        self._pause_labels = {name for name in names if is_pause(name) or is_pause(rename(name))}
        if not self._pause_labels and any(blanks.values()):
            self._pause_labels = self._find_quiet_labels(recordings)
        self._seconds = self._sum_seconds_by_label(recordings)
        commonest = max(self._seconds, key=self._seconds.__getitem__, default="")
        self.name = empty_label or rename(commonest) or DEFAULT_PAUSE  # the class of pauses

        labelled_seconds = sum(self._seconds.values())
        blank_seconds = sum(map(total_seconds, self.quiet_blanks.values()))
        self._blanks_are_pauses = self._has_empty_label or self._prefers_blanks(recordings)
        all_seconds = sum(total_seconds(recording.labelled) for recording in recordings)
        self._has_examples = labelled_seconds + blank_seconds > MIN_PAUSE_SHARE * all_seconds

    def _find_exported_pauses(self, recording: Recording) -> dict[str, float]:
        """Return the seconds of each spelling of a pause that a model wrote in the label file."""
        written = recording.alignment.model_seconds if recording.alignment else {}
        own = {"", *self._pause_labels, *map(self._rename, self._pause_labels)}
        return {
            text: written[text] for text in written if text in own or PAUSE_NAME.fullmatch(text)
        }

    def _prefers_blanks(self, recordings: list[Recording]) -> bool:
        """Return whether the user leaves pauses blank, which is also assumed if there are none.

        A corrected export has few labels of the user's. So the pauses that the model wrote in it
        count too, and a correction doesn't change how pauses are written.
        """
        named, blank, has_original = sum(self._seconds.values()), 0.0, False
        for recording in recordings:
            has_original |= not (recording.alignment and recording.alignment.model_seconds)
            exported = self._find_exported_pauses(recording)
            blank += exported.pop("", 0)
            named += sum(exported.values())
            if not _is_export_by_speaker(recording):
                blank += total_seconds(self.quiet_blanks[recording])
        return named <= MIN_LABELLED_SHARE * blank and (blank > 0 or has_original or not recordings)

    def _keep_quiet(self, recording: Recording, blanks: list[Segment]) -> list[Segment]:
        short = [blank for blank in blanks if blank.end - blank.start <= MAX_PAUSE_SECONDS]
        if not short:
            return []
        loudness = self._store.measure_loudness(recording, recording.labelled)
        return list(filter(loudness.is_quiet, short))

    def _find_quiet_labels(self, recordings: list[Recording]) -> set[str]:
        """Find the labels whose segments sound like pauses, whatever their names."""
        measured: dict[str, list[tuple[float, bool]]] = defaultdict(list)
        for recording in recordings[:: len(recordings) // MAX_MEASURED_RECORDINGS + 1]:
            loudness = self._store.measure_loudness(recording, recording.labelled)
            for s in recording.labelled:
                measured[s.label].append((s.end - s.start, loudness.is_quiet(s)))
        minima = (MIN_MEAN_PAUSE_SECONDS, MIN_QUIET_SHARE)
        quiet = {label for label, own in measured.items() if (np.mean(own, axis=0) >= minima).all()}
        # A rare stop with a long closure is quiet too, but holds little of the corpus's silence.
        seconds = total_seconds(s for r in recordings for s in r.labelled if s.label in quiet)
        others = sum(sum(self._find_exported_pauses(r).values()) for r in recordings)
        others += sum(map(total_seconds, self.quiet_blanks.values()))
        return quiet if seconds > MIN_LABELLED_SHARE * others else set()

    def _sum_seconds_by_label(self, recordings: list[Recording]) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        for recording in recordings:
            for start, end, label in recording.labelled:
                if label in self._pause_labels:
                    seconds[label] += end - start
        return seconds

    def find_blank_pauses(self, recording: Recording) -> list[Segment]:
        """Return the blanks that the user left for pauses, labelled as pauses."""
        blanks = self.quiet_blanks[recording] if self._blanks_are_pauses else []
        return [blank._replace(label=self.name) for blank in blanks]

    def find_gaps(self, recording: Recording) -> list[Segment]:
        """Return the spans that are neither labelled nor left blank for pauses."""
        covered = recording.labelled + self.find_blank_pauses(recording)
        return find_blanks(covered, recording.duration)

    def find_silences(self, recording: Recording) -> list[Segment]:
        """Find silences within the gaps, if the corpus has too few other examples of pauses."""
        if self._has_examples or not recording.labelled or not (gaps := self.find_gaps(recording)):
            return []
        loudness = self._store.measure_loudness(recording, recording.labelled)
        return [s._replace(label=self.name) for gap in gaps for s in loudness.find_silences(gap)]

    @property
    def default_spellings(self) -> dict[str, str]:
        """The text that a new TextGrid has for the class of pauses, if not that class's name."""
        return {self.name: ""} if self._blanks_are_pauses and not self._has_empty_label else {}

    def find_spellings(self, recording: Recording) -> dict[str, str]:
        """Return how the user writes each class of pauses, in this recording or else overall."""
        own = self._sum_seconds_by_label([recording])
        if (exported := self._find_exported_pauses(recording)) and "" not in exported:
            return {self._rename(text): text for text in sorted(exported, key=exported.__getitem__)}
        has_blanks = self.quiet_blanks[recording] and not _is_export_by_speaker(recording)
        if "" in exported or (not own and (self._blanks_are_pauses or has_blanks)):
            return dict.fromkeys([self.name, *map(self._rename, self._pause_labels)], "")
        by_use = sorted(self._seconds, key=lambda label: (own.get(label, 0), self._seconds[label]))
        spellings = {self._rename(label): label for label in by_use}  # The most used one wins.
        if total_seconds(self.find_blank_pauses(recording)) > sum(own.values()):
            spellings[self.name] = ""
        return {self.name: ""} | spellings if self._blanks_are_pauses else spellings


def _split_at_boundaries(
    gaps: list[Segment], segments: list[Segment], centres: np.ndarray
) -> list[Segment]:
    """Split the gaps at the boundaries that the user drew within them, so that these are kept."""
    times = np.array([segment.start for segment in segments[1:]])
    # Boundaries that an earlier run exported are not the user's. They separate two model labels,
    # which read back as UNREACHED. The decoder's lie midway between two frames, unless an editor
    # has rounded them to milliseconds, and the aligner's lie on half a millisecond.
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
