"""A recording as the aligner sees it, and the pieces that it is aligned in."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from measureprop.speech.formats.segments import Segment, Span


class Piece(NamedTuple):
    """Some frames of a recording, and the words that are said in them."""

    frames: slice
    words: list[str]
    span: Span
    is_exact: bool = False  # whether a person drew it tightly around one word
    text: str = ""  # the text as typed, which a saved model splits again by its own dictionary

    @property
    def n_frames(self) -> int:
        return self.frames.stop - self.frames.start


class Timing(IntEnum):
    """The smallest units for which a transcript gives times."""

    NOTHING = 0
    UTTERANCES = 1
    WORDS = 2


@dataclass(kw_only=True)
class Speech:
    """A recording, as the aligner sees it."""

    name: str
    features: np.ndarray
    centres: np.ndarray
    duration: float
    listen: Callable[[], np.ndarray]  # returns the samples at 16 kHz
    pieces: list[Piece] = field(default_factory=list)  # empty without a transcript
    given: list[Segment] = field(default_factory=list)  # the labels that it may learn from

    @property
    def timing(self) -> Timing:
        if any(piece.is_exact for piece in self.pieces):
            return Timing.WORDS
        is_whole = all(piece.span == (0, self.duration) for piece in self.pieces)
        return Timing.NOTHING if is_whole else Timing.UTTERANCES

    def without_times(self) -> Self:
        """Return the recording as if its words had come in a plain text file."""
        words, span = [word for piece in self.pieces for word in piece.words], (0, self.duration)
        return replace(self, pieces=[Piece(self.frames_in(span), words, span)])

    def time_before(self, frames: np.ndarray | int) -> np.ndarray:
        """Return the time at which each of these frames begins. They may be fractions."""
        step = np.ptp(self.centres) / max(len(self.centres) - 1, 1)
        return self.centres[0] + step * (np.asarray(frames) - 0.5)

    def frames_in(self, span: Segment | Span) -> slice:
        return slice(*np.searchsorted(self.centres + 1e-5, span[:2]).tolist())
