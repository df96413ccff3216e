"""Cutting a long recording at the words that a search without the text recognises."""

from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.search import N_STATES
from measureprop.speech.recording import Piece, Recording

MAX_FRAMES = 3000  # A longer piece is cut.
MIN_FRAMES = 500  # Two cuts are at least 5 s apart.
# An anchor needs a run of 6 matching phones in the first pass, and of 4 in the second.
ANCHOR_PHONES = (6, 4)


def _anchors(
    piece: Piece, heard: np.ndarray, lexicon: Lexicon, least: int
) -> list[tuple[int, int]]:
    """Return the frames and indices of words that begin within a run of recognised phones."""
    states = heard[piece.frames]
    onsets = np.flatnonzero((states % N_STATES == 0) & (np.diff(states, prepend=-1) != 0))
    onsets = onsets[states[onsets] // N_STATES != lexicon.pause]
    spoken = [[p for p in lexicon.likeliest_phones(w) if p != lexicon.pause] for w in piece.words]
    word_starts = np.cumsum([0, *map(len, spoken)])[:-1]
    written = [phone for phones in spoken for phone in phones]
    edits = Levenshtein.opcodes(
        lexicon.families[written].tolist(), lexicon.families[states[onsets] // N_STATES].tolist()
    )
    anchors, last = [], 0
    for start, heard_start, size in edits.as_matching_blocks():
        inner = word_starts.searchsorted((start + 2, start + size - 1))
        for word in range(*inner) if size >= least else []:
            frame = int(onsets[heard_start + word_starts[word] - start])
            if last + MIN_FRAMES <= frame:
                anchors.append((piece.frames.start + frame, word))
                last = frame
    return anchors


def cut_at_anchors(speech: Recording, heard: np.ndarray, lexicon: Lexicon) -> list[Piece]:
    """Cut long pieces where the text agrees with `heard`, the states of a search without it.

    The cost of aligning is then linear in the length, and a passage that is missing from the text
    or from the sound can't lead the rest astray.
    """

    def cut(piece: Piece, least: int) -> list[Piece]:
        anchors = _anchors(piece, heard, lexicon, least) if piece.n_frames > MAX_FRAMES else []
        if not anchors:
            return [piece]
        cuts = [
            (frame, word, (int(1000 * speech.time_before(frame)) + 0.5) / 1000)
            for frame, word in anchors
        ]
        first = (piece.frames.start, 0, piece.span[0])
        last = (piece.frames.stop, len(piece.words), piece.span[1])
        return [
            Piece(slice(a[0], b[0]), piece.words[a[1] : b[1]], (a[2], b[2]))
            for a, b in pairwise([first, *cuts, last])
        ]

    pieces = speech.pieces
    for least in ANCHOR_PHONES:
        pieces = [part for piece in pieces for part in cut(piece, least)]
    return pieces
