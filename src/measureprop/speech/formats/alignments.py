"""The record that every label file is parsed into, and the conversion of its times to the audio's.

An `Alignment` holds labels that were read from a file. The package `speech.alignment` is unrelated:
it computes labels from a transcript.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from measureprop.speech.formats.audio import open_with_ffmpeg, read_header
from measureprop.speech.formats.segments import UNREACHED, Segment
from measureprop.speech.formats.textgrid import TextGrid
from measureprop.utils.checks import InputError, setting
from measureprop.utils.text import to_nfc

PRAAT_SKIPPED_SAMPLES = 625  # Praat's estimate of the encoder's and the decoder's delay
MAX_FRAME_BYTES = 1441  # the size of the largest MP3 frame
MAX_ROUNDING_SECONDS = 0.005  # Some programs save a TextGrid's times with two decimals.
_HEADER_FRAME = re.compile(rb"\xff[\xe0-\xff].{11,36}(Xing|Info|VBRI)", re.DOTALL)

HTK_RATE = 10_000_000  # HTK counts time in ticks of 100 ns.
# If integer times fit the audio at one of these rates, the error message suggests it.
OTHER_RATES = (1, 100, 1000, 8000, 10_000, 11_025, 16_000, 20_000, 22_050, 32_000, 44_100, 48_000)
MAX_OVERRUN_SECONDS = 0.25  # Labels may end after the audio, because aligners pad the last frames.
MAX_OVERLAP_SECONDS = 0.011  # Rounding in a CTM can make neighbours overlap by a frame.
MIN_MEDIAN_SECONDS = 0.005  # A unit of time that makes the median segment shorter must be wrong.


class PraatAxis(NamedTuple):
    """The time axis that Praat gives an MP3 file, in seconds.

    FFmpeg, like most decoders, drops an MP3's header frame and the delay that it declares. Praat
    decodes every frame and drops a fixed number of samples. So the two show one event at different
    times, and give the file different lengths.
    """

    offset: float  # Praat's time at the first sample that FFmpeg decodes, to the millisecond
    duration: float
    frame_seconds: float


def find_praat_axis(path: Path) -> PraatAxis | None:
    """Compute Praat's time axis of an MP3 without decoding it. Returns None for other files."""
    header = read_header(path)
    if header.format != "MP3":
        return None
    import av

    try:
        with open_with_ffmpeg(path) as container:
            stream = container.streams.audio[0]
            packets = [(p.pos or 0, p.size, p.duration) for p in container.demux(stream) if p.size]
            tick = float(stream.time_base or 0)
            delay = (stream.start_time or 0) * tick
        first, end = packets[0][0], packets[-1][0] + packets[-1][1]
    except (av.FFmpegError, IndexError):  # The damage is reported when the samples are read.
        return None
    with path.open("rb") as file:
        file.seek(max(first - MAX_FRAME_BYTES, 0))
        has_header_frame = bool(_HEADER_FRAME.search(file.read(min(first, MAX_FRAME_BYTES))))
    # Praat loses the last frame unless other bytes follow it.
    n_frames = has_header_frame + len(packets) - (end == path.stat().st_size)
    frame_seconds, skipped = (packets[0][2] or 0) * tick, PRAAT_SKIPPED_SAMPLES / header.sample_rate
    offset = round(has_header_frame * frame_seconds + delay - skipped, 3)
    return PraatAxis(offset, round(n_frames * frame_seconds - skipped, 9), frame_seconds)


@dataclass
class Alignment:
    """The labels of one recording, as their file gives them."""

    path: Path
    segments: list[Segment]
    rate: float | None  # ticks per second; None for integer times, whose unit must be inferred
    name: str | None = None  # the recording's name, in a file that covers several recordings
    tier: str | None = None  # the label tier's name, without any speaker prefix
    grid: TextGrid | None = None  # the user's TextGrid, with any model output removed
    tier_names: list[str] = field(default_factory=list)  # each speaker's label tier
    speakers: dict[str, list[Segment]] = field(default_factory=dict)  # those tiers' segments
    # For an exported TextGrid, the seconds of each label that a model wrote and no one changed.
    model_seconds: Mapping[str, float] = field(default_factory=dict)
    # whether we exported this file without marking its labels as a model's, as in every CTM
    is_unmarked_export: bool = False
    encoding: str = "ascii"
    praat_axis: PraatAxis | None = None  # set only for the TextGrid of an MP3 file
    n_untimed: int = 0  # the number of ELAN annotations that were dropped for having no times

    def __post_init__(self) -> None:
        """Normalise each label's spaces and Unicode form, and drop Kaldi's word-position mark."""
        names = {
            label: re.sub(r"(?<=.)_[BIES]$", "", to_nfc(" ".join(label.split())))
            for label in {label for _, _, label in self.segments}
        }
        self.segments = [Segment(start, end, names[label]) for start, end, label in self.segments]

    @property
    def labels(self) -> list[str]:
        """The text of every segment that a person has labelled."""
        return [segment.label for segment in self.segments if segment.label not in ("", UNREACHED)]

    def is_on_praat_axis(self, duration: float) -> bool:
        """Return whether this TextGrid was made on Praat's decoding of an MP3."""
        if not (self.grid and self.praat_axis):
            return False
        start, end = self.grid.span
        difference = abs(end - self.praat_axis.duration)
        # Adding or removing a tag at the file's end changes Praat's length by one frame.
        if abs(difference - self.praat_axis.frame_seconds) < 1e-6:
            difference = 0
        return start == 0 and difference < min(MAX_ROUNDING_SECONDS, abs(end - duration))

    def start_time(self, duration: float) -> float:
        """Return the time in the label file that corresponds to the audio's first sample.

        A clip that Praat extracts with "preserve times" keeps the original times in its TextGrid,
        but not in its WAV. Such a TextGrid is as long as the audio, but doesn't start at 0.
        """
        if self.praat_axis and self.is_on_praat_axis(duration):
            return self.praat_axis.offset
        start, end = self.grid.span if self.grid else (0, 0)
        misfit = abs(end - start - duration)
        return start if misfit < min(abs(end - duration), MAX_OVERRUN_SECONDS) else 0.0

    @property
    def _location(self) -> str:
        return f"{self.path} ({self.name})" if self.name else str(self.path)

    def _infer_rate(self, last: float, duration: float, sample_rate: float) -> float:
        """Infer whether integer times, which end at `last`, count samples or HTK's ticks."""
        median = np.median([segment.end - segment.start for segment in self.segments])
        overruns = last / sample_rate > duration + MAX_OVERRUN_SECONDS
        if overruns and median / HTK_RATE >= MIN_MEDIAN_SECONDS:
            return HTK_RATE
        if not overruns and last / sample_rate >= 0.9 * duration:
            return sample_rate
        best_rate = min(OTHER_RATES, key=lambda rate: abs(last / rate - duration))
        slack = 1 if best_rate == 1 else min(MAX_OVERRUN_SECONDS, 0.1 * duration)
        fits = best_rate != sample_rate and abs(last / best_rate - duration) <= slack
        if fits or median / sample_rate < MIN_MEDIAN_SECONDS:
            guess = f"They fit at {best_rate:,} a second. " if fits else ""
            raise InputError(
                f"{self._location}: as samples, its times end at {last / sample_rate:.3g} s, but "
                f"its audio ends at {duration:.2f} s. {guess}Set {setting('dataset.label_rate')} "
                f"to the steps in a second: {sample_rate:g} for its samples, or 1 for seconds."
            )
        return sample_rate

    def to_seconds(
        self, duration: float, sample_rate: float, label_rate: float | None = None
    ) -> list[Segment]:
        """Return the sorted segments in seconds, after checking them against the audio.

        `label_rate` is the user's setting of the ticks per second, for a file with integer times.
        """
        if not self.segments:
            return []
        shift = self.start_time(duration)
        last = max(segment.end for segment in self.segments) - shift
        rate = self.rate or label_rate or self._infer_rate(last, duration, sample_rate)
        unit = 1 / rate
        if last * unit > duration + MAX_OVERRUN_SECONDS:
            raise InputError(
                f"{self._location} has labels up to {last * unit:.2f} s, but its audio ends at "
                f"{duration:.2f} s. Was it made for another file or sample rate?"
            )
        segments = sorted(
            Segment((start - shift) * unit, (end - shift) * unit, label)
            for start, end, label in self.segments
        )
        if self.grid and self.is_on_praat_axis(duration):
            segments = _clip_to_audio(segments, -shift, self.grid.span[1] - shift, duration)
        for earlier, later in pairwise(s for s in segments if s.end > s.start):
            if later.start < earlier.end - MAX_OVERLAP_SECONDS:
                raise InputError(
                    f"{self.path}: {earlier.label!r} and {later.label!r} overlap "
                    f"at {later.start:.2f} s."
                )
        return segments

    def convert_speakers(self, duration: float) -> dict[str, list[Segment]]:
        """Return what a person has labelled in each speaker's tier, in the audio's times."""
        converted = {}
        for speaker, own in self.speakers.items():
            segments = replace(self, segments=own).to_seconds(duration, sample_rate=1)
            converted[speaker] = [s for s in segments if s.label not in ("", UNREACHED)]
        return converted


def _clip_to_audio(
    segments: list[Segment], first: float, last: float, duration: float
) -> list[Segment]:
    """Clip or extend segments from Praat's span of an MP3, `first` to `last`, to the audio's."""

    def fit(time: float) -> float:
        return 0.0 if time <= max(first, 0) else duration if time >= min(last, duration) else time

    fitted = (Segment(fit(start), fit(end), label) for start, end, label in segments)
    return [segment for segment in fitted if segment.end > segment.start]
