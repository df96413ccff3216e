"""Time-aligned labels, whose format is told by content, and how they fit their audio."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from measureprop.speech.formats import textgrid
from measureprop.speech.formats.praat_times import PraatAxis
from measureprop.speech.formats.segments import UNREACHED, Segment
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import composed

HTK_RATE = 10_000_000  # steps of time in a second
OTHER_RATES = (1, 100, 1000, 8000, 10_000, 11_025, 16_000, 20_000, 22_050, 32_000, 44_100, 48_000)
OVERRUN_SECONDS = 0.25  # aligners pad their last frames
OVERLAP_SECONDS = 0.011  # a CTM's rounding can overlap by a frame
SHORTEST_TYPICAL_SECONDS = 0.005


@dataclass
class Alignment:
    """The labels of one recording, as their file gives them."""

    path: Path
    segments: list[Segment]
    rate: float | None  # steps of time in a second; None for whole numbers, which don't say
    name: str | None = None  # the recording, in a file that holds several
    tier: str | None = None  # without any speaker's name
    grid: textgrid.TextGrid | None = None  # the user's, without what a model wrote into it
    tier_names: list[str] = field(default_factory=list)  # of the labels: one for each speaker
    is_unmarked_export: bool = False  # a model's labels, of which a person may have changed some
    encoding: str = "ascii"
    praat_axis: PraatAxis | None = None  # set only for the TextGrid of an MP3 file
    n_untimed: int = 0  # ELAN annotations that are left out, because they have no times

    def __post_init__(self) -> None:
        self.segments = [Segment(start, end, _plain(label)) for start, end, label in self.segments]

    @property
    def labels(self) -> list[str]:
        """The text of every segment that a person has labelled."""
        return [segment.label for segment in self.segments if segment.label not in ("", UNREACHED)]

    def is_on_praat_axis(self, duration: float) -> bool:
        """Return whether this TextGrid was made on Praat's decoding of an MP3."""
        axis = self.praat_axis
        return bool(self.grid and axis and axis.matches(self.grid.span, duration))

    def start_time(self, duration: float) -> float:
        """Return the file's time at the audio's first sample.

        A piece that Praat extracts with "preserve times" keeps them in its TextGrid, but not in its
        WAV. Its TextGrid is then as long as the audio, but ends elsewhere.
        """
        if self.praat_axis and self.is_on_praat_axis(duration):
            return self.praat_axis.offset
        start, end = self.grid.span if self.grid else (0, 0)
        misfit = abs(end - start - duration)
        return start if misfit < min(abs(end - duration), OVERRUN_SECONDS) else 0.0

    def _where(self) -> str:
        return f"{self.path} ({self.name})" if self.name else str(self.path)

    def _rate_of_whole_numbers(self, last: float, duration: float, sample_rate: float) -> float:
        """Take times as samples, unless only HTK's steps fit. Raises if another rate fits best."""
        typical = np.median([segment.end - segment.start for segment in self.segments])
        overruns = last / sample_rate > duration + OVERRUN_SECONDS
        if overruns and typical / HTK_RATE >= SHORTEST_TYPICAL_SECONDS:
            return HTK_RATE
        if not overruns and last / sample_rate >= 0.9 * duration:
            return sample_rate
        fitting = min(OTHER_RATES, key=lambda rate: abs(last / rate - duration))
        slack = 1 if fitting == 1 else min(OVERRUN_SECONDS, 0.1 * duration)
        fits = fitting != sample_rate and abs(last / fitting - duration) <= slack
        if fits or typical / sample_rate < SHORTEST_TYPICAL_SECONDS:
            guess = f"They fit at {fitting:,} a second. " if fits else ""
            raise InputError(
                f"{self._where()}: as samples, its times end at {last / sample_rate:.3g} s, but "
                f"its audio ends at {duration:.2f} s. {guess}Set {setting('dataset.label_rate')} "
                f"to the steps in a second: {sample_rate:g} for its samples, or 1 for seconds."
            )
        return sample_rate

    def to_seconds(
        self, duration: float, sample_rate: float, label_rate: float | None = None
    ) -> list[Segment]:
        """Return the sorted segments, checked against their audio. `label_rate` is for integers."""
        if not self.segments:
            return []
        shift = self.start_time(duration)
        last = max(segment.end for segment in self.segments) - shift
        rate = self.rate or label_rate or self._rate_of_whole_numbers(last, duration, sample_rate)
        unit = 1 / rate
        if last * unit > duration + OVERRUN_SECONDS:
            raise InputError(
                f"{self._where()} has labels up to {last * unit:.2f} s, but its audio ends at "
                f"{duration:.2f} s. Was it made for another file or sample rate?"
            )
        segments = sorted(
            Segment((start - shift) * unit, (end - shift) * unit, label)
            for start, end, label in self.segments
        )
        if self.grid and self.is_on_praat_axis(duration):
            segments = _fit_to_audio(segments, -shift, self.grid.span[1] - shift, duration)
        for earlier, later in pairwise(s for s in segments if s.end > s.start):
            if later.start < earlier.end - OVERLAP_SECONDS:
                raise InputError(
                    f"{self.path}: {earlier.label!r} and {later.label!r} overlap "
                    f"at {later.start:.2f} s."
                )
        return segments


def _fit_to_audio(
    segments: list[Segment], first: float, last: float, duration: float
) -> list[Segment]:
    """Clip or extend segments from Praat's span of an MP3, `first` to `last`, to our audio's."""

    def fit(time: float) -> float:
        return 0.0 if time <= max(first, 0) else duration if time >= min(last, duration) else time

    fitted = (Segment(fit(start), fit(end), label) for start, end, label in segments)
    return [segment for segment in fitted if segment.end > segment.start]


def _plain(label: str) -> str:
    """Put a label on one line and in one Unicode form, without Kaldi's word-position mark."""
    return re.sub(r"(?<=.)_[BIES]$", "", composed(" ".join(label.split())))
