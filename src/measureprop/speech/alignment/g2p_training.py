"""Training G2P on recordings that have both a transcript and phone labels."""

from dataclasses import replace

from measureprop.speech.alignment.g2p import Example, G2PModel
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.formats.phones import PAUSE_NAME
from measureprop.speech.formats.words import is_spelled_out, normalise_word
from measureprop.speech.recording import Piece, Recording

MAX_EXAMPLE_PHONES = 1000  # This bounds the cost of EM on one G2P example.
MIN_PHONES_PER_LETTER = 0.35  # Sparser labels are words or other long events, and not phones.


def _make_example(piece: Piece, recording: Recording, lexicon: Lexicon) -> Example | None:
    """Pair a piece's words with its labelled phones, up to the first gap of over 0.5 s."""
    last_end, phones = piece.span[0], list[int]()
    for start, end, label in recording.given:
        if piece.span[0] <= (start + end) / 2 < piece.span[1]:
            if (phones and start > last_end + 0.5) or len(phones) == MAX_EXAMPLE_PHONES:
                break
            last_end = end
            if label != lexicon.phones[lexicon.pause] and not PAUSE_NAME.fullmatch(label):
                phones.append(lexicon.codes[label])
    words = [part for word in piece.words for part in normalise_word(word).split("-")]
    is_truncated = last_end < piece.span[1] - 0.5 and not piece.is_exact
    words = words[: len(phones)] if is_truncated else words
    are_phones = is_truncated or len(phones) > MIN_PHONES_PER_LETTER * len("".join(words))
    is_usable = phones and words and are_phones and all(map(is_spelled_out, words))
    return Example(words, phones, is_truncated) if is_usable else None


def fit_g2p(lexicon: Lexicon, corpus: list[Recording]) -> Lexicon | None:
    """Return the lexicon with G2P trained on the labelled recordings, or None if none is usable."""
    labelled = (recording for recording in corpus if recording.given)
    found = [
        _make_example(piece, recording, lexicon)
        for recording in labelled
        for piece in recording.pieces
    ]
    examples = [example for example in found if example]
    g2p = G2PModel.fit(examples, len(lexicon.phones)).sort_rows()
    return replace(lexicon, g2p=g2p) if len(g2p.counts) else None
