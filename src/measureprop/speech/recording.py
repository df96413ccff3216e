"""A recording, with its audio, labels, transcript and frames."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from measureprop.features.framing import STEP_SECONDS
from measureprop.speech.formats.alignments import Alignment
from measureprop.speech.formats.audio import read_audio, resample
from measureprop.speech.formats.segments import UNREACHED, Segment, Span
from measureprop.speech.formats.transcripts import Passage
from measureprop.utils.checks import InputError
from measureprop.utils.text import escape_name


class Transcript(NamedTuple):
    """A recording's text, as its file gives it."""

    passages: list[Passage]
    overlapped: list[Passage]  # These aren't aligned, as they overlap others of the same speaker.
    textgrid_speakers: set[str]  # the speakers whose passages are timed on the TextGrid's axis


class Piece(NamedTuple):
    """A run of frames that is aligned by itself, and the words that are spoken in it."""

    frames: slice
    words: list[str]
    span: Span
    is_exact: bool = False  # whether a person drew its boundaries tightly around one word
    text: str = ""  # the text as typed, which a saved model splits again by its own dictionary
    speaker: str = ""  # as the transcript names them. The pieces of two speakers may overlap.

    @property
    def n_frames(self) -> int:
        return self.frames.stop - self.frames.start


@dataclass(eq=False)
class Recording:
    """An audio file, or one channel or span of it, with its labels, transcript and frames.

    A source fills in the first group of fields by parsing files, and the encoder adds the others.
    Times are in seconds from the start of the audio, except those in the parsed files.
    """

    name: str  # unique in its corpus; it is also the relative path of its output files
    path: Path
    speaker: str
    channel: int | str | None = None
    span: Span | None = None  # the part of the file to read
    alignment: Alignment | None = None  # its label file
    template: Alignment | None = None  # the user's TextGrid, if that holds no labels
    transcript: Transcript | None = None
    excluded: list[Segment] = field(default_factory=list)  # spans that other recordings repeat

    # These are set when the features are computed.
    audio_key: list[object] = field(default_factory=list)  # identifies its samples in the cache
    duration: float = 0.0
    sample_rate: int = 0  # the file's own
    frames: slice = field(default_factory=lambda: slice(0))  # its range among the corpus's frames
    centres: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the time of each frame
    # Only `Whisper` sets these, to the principal components of its `layers` and, in float16, of its
    # `boundary_layers`. Both have a row for each frame.
    phone_features: np.ndarray | None = None
    boundary_features: np.ndarray | None = None

    # These are set when the label file is checked against the audio.
    segments: list[Segment] = field(default_factory=list)  # in seconds, with the file's spelling
    given: list[Segment] = field(default_factory=list)  # with class names, and with blank pauses
    # The spans that a model is to label. If there are none, a model labels the whole recording.
    gaps: list[Segment] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)  # how its TextGrid writes pauses

    # These are set if the corpus has transcripts. The aligner works on them.
    pieces: list[Piece] = field(default_factory=list)
    overlaps: list[Span] = field(default_factory=list)  # where several people speak at once
    # With `Whisper`, the cepstra are set even without transcripts.
    cepstra: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # a row for each frame

    @property
    def labelled(self) -> list[Segment]:
        """The segments that a person has labelled."""
        return [segment for segment in self.segments if segment.label not in ("", UNREACHED)]

    @property
    def printable_name(self) -> str:
        """The name for tables and messages, in which bytes that aren't text are escaped."""
        return escape_name(self.name)

    @property
    def textgrid(self) -> Alignment | None:
        """The user's TextGrid, which a model's labels are added to."""
        return self.alignment if self.alignment and self.alignment.grid else self.template

    @property
    def timing(self) -> int:
        """How finely the transcript is timed: 0 for not at all, 1 by utterance and 2 by word."""
        if any(piece.is_exact for piece in self.pieces):
            return 2
        return int(any(piece.span != (0, self.duration) for piece in self.pieces))

    def mark_overlaps(self) -> np.ndarray:
        """Return a mask of the frames in which several people speak. These must train nothing."""
        is_overlapped = np.zeros(len(self.centres), bool)
        for span in self.overlaps:
            is_overlapped[self.frames_in(span)] = True
        return is_overlapped

    def read_audio(self) -> tuple[np.ndarray, int]:
        """Return the samples at the file's own rate, and that rate."""
        samples, rate = read_audio(self.path, self.channel)
        if self.span is None:
            return samples, rate
        start, end = self.span
        if end > len(samples) / rate + STEP_SECONDS:
            raise InputError(f"{self.name} ends at {end:g} s, after the end of {self.path}.")
        return samples[round(start * rate) : round(end * rate)], rate

    def read_samples(self, sample_rate: int) -> np.ndarray:
        """Return the samples, resampled to this rate."""
        return resample(*self.read_audio(), sample_rate)

    def convert_labels(self, label_rate: float | None) -> list[Segment]:
        """Return the label file's segments in seconds. Raises if they don't fit the audio."""
        if self.alignment is None:
            return []
        return self.alignment.to_seconds(self.duration, self.sample_rate, label_rate)

    def without_times(self) -> Self:
        """Return the recording as if its words had come in a plain text file."""
        words, span = [word for piece in self.pieces for word in piece.words], (0, self.duration)
        return replace(self, pieces=[Piece(self.frames_in(span), words, span)])

    def time_before(self, frames: np.ndarray | int) -> np.ndarray:
        """Return the time at which each of these frames begins. Indices may be fractional."""
        step = np.ptp(self.centres) / max(len(self.centres) - 1, 1)
        return self.centres[0] + step * (np.asarray(frames) - 0.5)

    def frames_in(self, span: Segment | Span) -> slice:
        """Return the frames whose centres lie in the span, counted from the recording's start."""
        # As in `label_frames`, the offset decides the side of a boundary that lies on a centre.
        return slice(*np.searchsorted(self.centres + 1e-5, span[:2]).tolist())
