"""Finding the path of a text through a recording's frames, and measuring how well it fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from measureprop.speech.alignment import search
from measureprop.speech.alignment.anchors import cut_at_anchors
from measureprop.speech.alignment.gaussians import Gaussians
from measureprop.speech.alignment.lexicon import SKIP_COST, Lexicon, backwards
from measureprop.speech.alignment.pieces import Piece, Speech
from measureprop.speech.alignment.search import N_STATES, Lattice

# Frames are not independent, so their log likelihoods count only so much.
SCALE, SCALE_WITHOUT_TEXT = 0.15, 0.3
FILLER_COST = 12.0  # in nats, for each use
FILLER_DEFICIT = 5.0  # for each frame
CROWDED = 0.2  # With more phones than this to a frame, some of the words were never spoken.
CROWDED_SKIP_COST = 3.0
MOST_CELLS = 30_000_000  # frames x arcs; a piece that is still larger after cutting isn't aligned


class Path(NamedTuple):
    """The alignment of a piece. The arrays have an entry for each frame, or none if it failed.

    A frame's deficit is how much worse it scores than on the best path without the text.
    """

    piece: Piece
    states: np.ndarray
    words: np.ndarray  # an index into the piece's words, or -1
    is_onset: np.ndarray  # whether the frame is the first of a phone
    deficits: np.ndarray


@dataclass(frozen=True)
class Scorer:
    """A recording's scores under a model, and the searches through them."""

    speech: Speech
    lexicon: Lexicon
    gaussians: Gaussians
    stay: np.ndarray  # of each state, and of the filler's three

    @cached_property
    def _log_likelihoods(self) -> np.ndarray:
        return self.gaussians.log_likelihoods(self.speech.features)

    @cached_property
    def _heard(self) -> np.ndarray:
        scores = np.float32(SCALE_WITHOUT_TEXT) * self._log_likelihoods
        return search.free_path(scores, self.stay[:-N_STATES], -np.log(self.lexicon.filler))

    @cached_property
    def pieces(self) -> list[Piece]:
        return cut_at_anchors(self.speech, self._heard, self.lexicon)

    def scores(self, frames: slice) -> np.ndarray:
        """Return each state's negative deficit, with the filler's in the last three columns."""
        own, heard = self._log_likelihoods[frames], self._heard[frames, None]
        filler = np.full((len(own), N_STATES), -FILLER_DEFICIT, np.float32)
        return np.hstack([own - np.take_along_axis(own, heard, axis=1), filler])

    def _through(self, lattice: Lattice, piece: Piece) -> Path:
        if piece.n_frames * len(lattice.phone) > MOST_CELLS:
            return Path(piece, *np.zeros((4, 0), int))
        scores = self.scores(piece.frames)
        arcs, states = search.best_path(lattice, np.float32(SCALE) * scores, self.stay)
        deficits = -scores[np.arange(len(states)), states]
        return Path(piece, states, lattice.word[arcs], np.diff(arcs, prepend=-1) != 0, deficits)

    def path(self, piece: Piece) -> Path:
        """Align a piece. Words may be left out, and speech that has no words gets the filler."""
        n_phones = sum(len(self.lexicon.likeliest_phones(word)) for word in piece.words)
        is_crowded = n_phones > CROWDED * piece.n_frames and len(piece.words) > 10
        skip_cost = CROWDED_SKIP_COST if is_crowded else SKIP_COST
        lattice = self.lexicon.lattice(piece, filler_cost=FILLER_COST, skip_cost=skip_cost)
        return self._through(lattice, piece)

    def _loss(self, path: Path) -> float:
        if not len(path.states):
            return FILLER_DEFICIT * path.piece.n_frames
        n_skipped = len(path.piece.words) - len(np.unique(path.words[path.words >= 0]))
        return float(np.maximum(path.deficits, 0).sum()) + n_skipped * SKIP_COST / SCALE

    def losses(self) -> tuple[float, float]:
        """Return the summed deficits of the text, and of its phones in the opposite order.

        The two are about equal for another recording's text, however good or poor the model is.
        """
        own = reverse = 0.0
        for piece in self.pieces:
            lattice = self.lexicon.lattice(piece)
            own += self._loss(self._through(lattice, piece))
            reverse += self._loss(self._through(backwards(lattice), piece))
        return own, reverse
