"""Splitting a long recording at anchors: words on which phone recognition and the text agree."""

from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.recording import Piece, Recording

MAX_PIECE_FRAMES = 3000  # A piece of over 30 s is split, if it has anchors.
MIN_ANCHOR_GAP = 500  # in frames; two anchors are at least 5 s apart
# An anchor needs a run of 6 matching phones in the first pass, and of 4 in the second.
ANCHOR_PHONES = (6, 4)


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


def cut_at_anchors(recording: Recording, recognised: np.ndarray, lexicon: Lexicon) -> list[Piece]:
    """Split long pieces where the text agrees with the `recognised` states of the phone loop.

    The cost of alignment is then linear in the length, and a passage that is missing from the text
    or from the audio can't misalign the rest.
    """

    def cut(piece: Piece, min_run: int) -> list[Piece]:
        anchors = (
            _find_anchors(piece, recognised, lexicon, min_run)
            if piece.n_frames > MAX_PIECE_FRAMES
            else []
        )
        if not anchors:
            return [piece]
        # Times end in half a millisecond, as all of the aligner's do (see `space_boundaries`).
        cuts = [
            (frame, word, (int(1000 * recording.time_before(frame)) + 0.5) / 1000)
            for frame, word in anchors
        ]
        first = (piece.frames.start, 0, piece.span[0])
        last = (piece.frames.stop, len(piece.words), piece.span[1])
        return [
            Piece(slice(a[0], b[0]), piece.words[a[1] : b[1]], (a[2], b[2]))
            for a, b in pairwise([first, *cuts, last])
        ]

    pieces = recording.pieces
    for min_run in ANCHOR_PHONES:
        pieces = [part for piece in pieces for part in cut(piece, min_run)]
    return pieces
