"""Finding the path of a text through a recording's frames, and measuring how well it fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from measureprop.speech.alignment import search
from measureprop.speech.alignment.anchors import cut_at_anchors
from measureprop.speech.alignment.lexicon import SKIP_COST, Lexicon
from measureprop.speech.alignment.search import EPSILON, N_STATES, Lattice
from measureprop.speech.recording import Piece, Recording

# Frames are not independent, so their log likelihoods are scaled down.
SCALE, SCALE_WITHOUT_TEXT = 0.15, 0.3
# The filler is a phone that matches any sound. It stands for speech that is not in the text.
FILLER_COST = 12.0  # in nats, for each use
FILLER_DEFICIT = 5.0  # for each frame
# "Talk" is a long stretch of untranscribed speech, with its pauses. A piece is taken to have some
# if the filler covers 2 s. A frame of talk has the first deficit or, if that is less, the deficit
# of a pause plus the second.
MIN_TALK_FRAMES = 200
TALK_DEFICIT, TALK_PAUSE_DEFICIT = 4.5, 0.5
CROWDED = 0.2  # With more phones than this to a frame, some of the words were never spoken.
CROWDED_SKIP_COST = 3.0
MAX_CELLS = 30_000_000  # frames x arcs; a piece that is still larger after cutting isn't aligned


class Path(NamedTuple):
    """The alignment of a piece. The arrays have an entry for each frame, or none if it failed.

    A frame's deficit is how much worse it scores than on the best path without the text.
    """

    piece: Piece
    states: np.ndarray
    words: np.ndarray  # an index into the piece's words, or -1
    is_onset: np.ndarray  # whether the frame is the first of a phone
    deficits: np.ndarray
    skip_cost: float


@dataclass(frozen=True)
class Scorer:
    """A recording's log likelihoods under a model, and the Viterbi searches that use them."""

    speech: Recording
    lexicon: Lexicon
    log_likelihoods: np.ndarray  # of each frame in each state that the model has
    model_stay: np.ndarray  # the self-loop probabilities of those states, and of the filler's three

    @property
    def _n_modelled(self) -> int:
        return self.log_likelihoods.shape[1] // N_STATES

    @cached_property
    def _columns(self) -> np.ndarray:
        """Map the lexicon's states to the model's.

        A phone that the model lacks is scored as one that differs only in stress or tone or, if
        there is none, as the filler.
        """
        phones = np.minimum(self.lexicon.families, self._n_modelled)
        phones[: self._n_modelled] = np.arange(self._n_modelled)
        return (N_STATES * phones[:, None] + np.arange(N_STATES)).ravel()

    @cached_property
    def stay(self) -> np.ndarray:
        return self.model_stay[self._columns]

    @cached_property
    def _heard(self) -> np.ndarray:
        """Each frame's state on the best path without the text, where any phone may follow any."""
        scores = np.float32(SCALE_WITHOUT_TEXT) * self.log_likelihoods
        return search.free_path(scores, self.model_stay[:-N_STATES], -np.log(self._n_modelled))

    @property
    def is_speech(self) -> np.ndarray:
        """Whether the search without the text finds a phone, and no pause, in each frame."""
        return self._heard // N_STATES != self.lexicon.pause

    @cached_property
    def pieces(self) -> list[Piece]:
        return cut_at_anchors(self.speech, self._heard, self.lexicon)

    def scores(self, frames: slice) -> np.ndarray:
        """Return each state's negative deficit, with the filler's in the last three columns."""
        own, heard = self.log_likelihoods[frames], self._heard[frames, None]
        filler = np.full((len(own), N_STATES), -FILLER_DEFICIT, np.float32)
        scores = np.hstack([own - np.take_along_axis(own, heard, axis=1), filler])
        return scores if scores.shape[1] == len(self._columns) else scores.take(self._columns, 1)

    @cached_property
    def _lattices(self) -> list[tuple[Lattice, float]]:
        """Each piece's lattice, with the cost of leaving out a word."""
        lattices = []
        for piece in self.pieces:
            n_phones = sum(len(self.lexicon.likeliest_phones(word)) for word in piece.words)
            is_crowded = n_phones > CROWDED * piece.n_frames and len(piece.words) > 10
            cost = CROWDED_SKIP_COST if is_crowded else SKIP_COST
            lattice = self.lexicon.lattice(
                piece, outer_filler_cost=FILLER_COST, inner_filler_cost=FILLER_COST, skip_cost=cost
            )
            lattices.append((lattice, cost))
        return lattices

    def _search(self, piece: Piece, lattice: Lattice, skip_cost: float) -> Path:
        if piece.n_frames * len(lattice.phone) > MAX_CELLS:
            empty = np.zeros(0, int)
            return Path(piece, empty, empty, empty, empty, skip_cost)
        scores, stay = self.scores(piece.frames), self.stay
        arcs, columns = search.best_path(lattice, np.float32(SCALE) * scores, stay)
        is_talk = (lattice.phone == self.lexicon.filler) & (lattice.word < 0)
        if is_talk[arcs].sum() >= MIN_TALK_FRAMES:
            # Search again, with a filler that also matches pauses. Only the gaps between words can
            # be pauses otherwise, so the search would scatter words through the talk to get them.
            pause = scores[:, N_STATES * self.lexicon.pause :][:, :N_STATES].max(axis=1)
            talk = np.maximum(pause - TALK_PAUSE_DEFICIT, -TALK_DEFICIT)
            scores = np.column_stack([scores, *[talk] * N_STATES])
            with_talk = lattice._replace(phone=lattice.phone + is_talk)
            stay = np.append(stay, stay[-N_STATES:])
            arcs, columns = search.best_path(with_talk, np.float32(SCALE) * scores, stay)
        states = np.where(columns < len(self.stay), columns, columns - N_STATES)
        deficits, is_onset = -scores[np.arange(len(arcs)), columns], np.diff(arcs, prepend=-1) != 0
        return Path(piece, states, lattice.word[arcs], is_onset, deficits, skip_cost)

    def paths_with(self, substitutes: np.ndarray) -> list[Path]:
        """Align each piece, with the phone `substitutes[p]` in place of each phone p."""
        phones = np.append(substitutes, EPSILON).astype(np.int32)
        return [
            self._search(piece, lattice._replace(phone=phones[lattice.phone]), skip_cost)
            for piece, (lattice, skip_cost) in zip(self.pieces, self._lattices, strict=True)
        ]

    @cached_property
    def paths(self) -> list[Path]:
        """Align each piece. Words may be left out, and speech that has no words gets the filler."""
        return self.paths_with(np.arange(self.lexicon.filler + 1))
