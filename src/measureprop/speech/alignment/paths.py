"""The Viterbi alignment of a recording's text, and how well each frame fits it.

A frame's deficit is its log likelihood on the best path through a free phone loop, minus that on
the text's path. It is the negative of the usual goodness-of-pronunciation score.

A long recording is first split at anchors: words on which the phone loop and the text agree.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from measureprop.hmm.lattice import EPSILON, N_STATES, Lattice, viterbi
from measureprop.speech.alignment.lexicon import SKIP_COST, Lexicon
from measureprop.speech.recording import Piece, Recording

MAX_PIECE_FRAMES = 3000  # A piece of over 30 s is split, if it has anchors.
MIN_ANCHOR_GAP = 500  # in frames; two anchors are at least 5 s apart
# An anchor needs a run of 6 matching phones in the first pass, and of 4 in the second.
ANCHOR_PHONES = (6, 4)

# Frames are not independent, so their log likelihoods are scaled down.
ACOUSTIC_SCALE, PHONE_LOOP_SCALE = 0.15, 0.3
# The filler is a garbage model, which absorbs speech that is not in the text.
FILLER_COST = 12.0  # in nats, for each use
FILLER_DEFICIT = 5.0  # for each frame
# If the filler covers 2 s of a piece, the search is repeated with a long filler, which also absorbs
# pauses. Its deficit for a frame is 4.5, or that of a pause plus 0.5 if that is less.
MIN_LONG_FILLER_FRAMES = 200
LONG_FILLER_DEFICIT, LONG_FILLER_PAUSE_DEFICIT = 4.5, 0.5
# A text of over 20 phones a second can't all have been spoken, so its words are cheaper to skip.
CROWDED_PHONES_PER_FRAME, CROWDED_SKIP_COST = 0.2, 3.0
# Where two people speak, neither's phones fit well. Deficits are scaled by 0.3 there, so that the
# search keeps the words, and the text is not taken for a wrong one.
OVERLAP_SCALE = 0.3
MAX_CELLS = 30_000_000  # This bounds frames x arcs in a search. A larger piece is not aligned.


def _find_anchors(
    piece: Piece, recognised: np.ndarray, lexicon: Lexicon, min_run: int
) -> list[tuple[int, int]]:
    """Return the first frame and the index of words that start within a run of matching phones."""
    states = recognised[piece.frames]
    onsets = np.flatnonzero((states % N_STATES == 0) & (np.diff(states, prepend=-1) != 0))
    onsets = onsets[states[onsets] // N_STATES != lexicon.pause]
    pronunciations = [
        [p for p in lexicon.likeliest_phones(w) if p != lexicon.pause] for w in piece.words
    ]
    word_starts = np.cumsum([0, *map(len, pronunciations)])[:-1]
    text_phones = [phone for phones in pronunciations for phone in phones]
    edits = Levenshtein.opcodes(
        lexicon.families[text_phones].tolist(),
        lexicon.families[states[onsets] // N_STATES].tolist(),
    )
    anchors, last = [], 0
    for start, recognised_start, size in edits.as_matching_blocks():
        inner = word_starts.searchsorted((start + 2, start + size - 1))
        for word in range(*inner) if size >= min_run else []:
            frame = int(onsets[recognised_start + word_starts[word] - start])
            if last + MIN_ANCHOR_GAP <= frame:
                anchors.append((piece.frames.start + frame, word))
                last = frame
    return anchors


def _cut_at_anchors(recording: Recording, recognised: np.ndarray, lexicon: Lexicon) -> list[Piece]:
    """Split long pieces where the text agrees with the `recognised` states of the phone loop.

    The cost of alignment is then linear in the length, and a passage that is missing from the text
    or from the audio can't misalign the rest.
    """

    def cut(piece: Piece, min_run: int) -> list[Piece]:
        is_long = piece.n_frames > MAX_PIECE_FRAMES
        anchors = _find_anchors(piece, recognised, lexicon, min_run) if is_long else []
        if not anchors:
            return [piece]
        # A cut is a frame, a word's index and a time. `space_boundaries` explains the added 0.5 ms.
        cuts = [
            (frame, word, (int(1000 * recording.time_before(frame)) + 0.5) / 1000)
            for frame, word in anchors
        ]
        first = (piece.frames.start, 0, piece.span[0])
        last = (piece.frames.stop, len(piece.words), piece.span[1])
        return [
            Piece(slice(a[0], b[0]), piece.words[a[1] : b[1]], (a[2], b[2]), speaker=piece.speaker)
            for a, b in pairwise([first, *cuts, last])
        ]

    pieces = recording.pieces
    for min_run in ANCHOR_PHONES:
        pieces = [part for piece in pieces for part in cut(piece, min_run)]
    return pieces


class ViterbiPath(NamedTuple):
    """The alignment of a piece. The arrays have an entry for each frame, or none if it failed."""

    piece: Piece
    states: np.ndarray
    words: np.ndarray  # an index into the piece's words, or -1
    is_onset: np.ndarray  # whether the frame is the first of a phone
    deficits: np.ndarray
    skip_cost: float


@dataclass(frozen=True)
class RecordingSearch:
    """A recording's log likelihoods under a model, and the Viterbi searches that use them."""

    recording: Recording
    lexicon: Lexicon
    log_likelihoods: np.ndarray  # of each frame in each state that the model has
    model_self_loop: np.ndarray  # for those states, and for the filler's three

    @property
    def _n_modelled(self) -> int:
        return self.log_likelihoods.shape[1] // N_STATES

    @cached_property
    def _model_states(self) -> np.ndarray:
        """Map the lexicon's states to the model's.

        A phone that the model lacks is scored as one that differs only in stress or tone or, if
        there is none, as the filler.
        """
        phones = np.minimum(self.lexicon.families, self._n_modelled)
        phones[: self._n_modelled] = np.arange(self._n_modelled)
        return (N_STATES * phones[:, None] + np.arange(N_STATES)).ravel()

    @cached_property
    def self_loop(self) -> np.ndarray:
        return self.model_self_loop[self._model_states]

    @cached_property
    def _recognised(self) -> np.ndarray:
        """Each frame's state on the best path through a free phone loop, which ignores the text."""
        emissions = np.float32(PHONE_LOOP_SCALE) * self.log_likelihoods
        return viterbi(Lattice.loop(self._n_modelled), emissions, self.model_self_loop, True)[1]

    @property
    def is_speech(self) -> np.ndarray:
        """Whether the phone loop recognises each frame as something other than a pause."""
        return self._recognised // N_STATES != self.lexicon.pause

    @cached_property
    def pieces(self) -> list[Piece]:
        return _cut_at_anchors(self.recording, self._recognised, self.lexicon)

    @cached_property
    def _frame_scales(self) -> np.ndarray:
        return np.where(self.recording.mark_overlaps(), OVERLAP_SCALE, 1).astype(np.float32)

    def emissions(self, frames: slice) -> np.ndarray:
        """Return each frame's negative deficit in each state. The filler's states come last."""
        scores = self.log_likelihoods[frames]
        best = np.take_along_axis(scores, self._recognised[frames, None], axis=1)
        return self.to_emissions(scores - best, frames)

    def to_emissions(self, scores: np.ndarray, frames: slice) -> np.ndarray:
        """Add columns for the filler and for unmodelled phones, and scale overlapped frames."""
        filler = np.full((len(scores), N_STATES), -FILLER_DEFICIT, np.float32)
        emissions, states = np.hstack([scores, filler]), self._model_states
        if self.recording.overlaps:
            emissions[:, :-N_STATES] *= self._frame_scales[frames, None]
        return emissions if emissions.shape[1] == len(states) else emissions.take(states, 1)

    @cached_property
    def _lattices(self) -> list[tuple[Lattice, float]]:
        """Each piece's lattice, with the cost of leaving out a word."""
        lattices = []
        for piece in self.pieces:
            max_phones = CROWDED_PHONES_PER_FRAME * piece.n_frames
            is_crowded = len(piece.words) > 10 and self.lexicon.count_phones([piece]) > max_phones
            cost = CROWDED_SKIP_COST if is_crowded else SKIP_COST
            lattice = self.lexicon.lattice(
                piece, outer_filler_cost=FILLER_COST, inner_filler_cost=FILLER_COST, skip_cost=cost
            )
            lattices.append((lattice, cost))
        return lattices

    def _search(self, piece: Piece, lattice: Lattice, skip_cost: float) -> ViterbiPath:
        if piece.n_frames * len(lattice.phone) > MAX_CELLS:
            empty = np.zeros(0, int)
            return ViterbiPath(piece, empty, empty, empty, empty, skip_cost)
        emissions, self_loop = self.emissions(piece.frames), self.self_loop
        scale = np.float32(ACOUSTIC_SCALE)
        arcs, columns = viterbi(lattice, scale * emissions, self_loop, False)
        is_untranscribed = (lattice.phone == self.lexicon.filler) & (lattice.word < 0)
        if is_untranscribed[arcs].sum() >= MIN_LONG_FILLER_FRAMES:
            # Pauses are otherwise allowed only between words, so the search would scatter words
            # through a long untranscribed stretch in order to explain its pauses.
            pause = emissions[:, N_STATES * self.lexicon.pause :][:, :N_STATES].max(axis=1)
            long_filler = np.maximum(pause - LONG_FILLER_PAUSE_DEFICIT, -LONG_FILLER_DEFICIT)
            emissions = np.column_stack([emissions, *[long_filler] * N_STATES])
            with_long_filler = lattice._replace(phone=lattice.phone + is_untranscribed)
            self_loop = np.append(self_loop, self_loop[-N_STATES:])
            arcs, columns = viterbi(with_long_filler, scale * emissions, self_loop, False)
        states = np.where(columns < len(self.self_loop), columns, columns - N_STATES)
        deficits = -emissions[np.arange(len(arcs)), columns]
        is_onset = np.diff(arcs, prepend=-1) != 0
        return ViterbiPath(piece, states, lattice.word[arcs], is_onset, deficits, skip_cost)

    def align_substituted(self, substitutes: np.ndarray) -> list[ViterbiPath]:
        """Align each piece, with the phone `substitutes[p]` in place of each phone p."""
        phones = np.append(substitutes, EPSILON).astype(np.int32)
        return [
            self._search(piece, lattice._replace(phone=phones[lattice.phone]), skip_cost)
            for piece, (lattice, skip_cost) in zip(self.pieces, self._lattices, strict=True)
        ]

    @cached_property
    def paths(self) -> list[ViterbiPath]:
        """Align each piece. Words may be left out, and speech that has no words gets the filler."""
        return self.align_substituted(np.arange(self.lexicon.filler + 1))
