"""Finding the transcripts, and the places in them, that a person should check."""

import logging
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.paths import FILLER_DEFICIT, Path, Scorer
from measureprop.speech.alignment.pieces import Speech
from measureprop.speech.alignment.search import N_STATES
from measureprop.speech.formats.segments import Segment
from measureprop.utils.text import listed

# Problems with a whole transcript, which is then not used.
NOT_ITS_OWN = "the text is not this recording's"
TOO_LONG = "the text is far too long for the audio"
EMPTY = "the text is empty"
UNREADABLE = "the text can't be read"
WHOLE = (NOT_ITS_OWN, TOO_LONG, EMPTY, UNREADABLE)
# Problems with a place.
NOT_ALIGNED = "the text doesn't match here"
NOT_SPOKEN = "these words are not spoken"
NOT_WRITTEN = "this speech is not in the text"
POOR_FIT = "the word fits poorly"
NO_PHONES = "digits or signs have no phones"
GUESSED = "the word is not in the dictionary"

MOST_PHONES_A_FRAME = 0.3  # No more than a third would fit.
MOST_LOSS_RATIO = 0.7  # of a text's loss to that of its reverse
LEAST_LOSS = 60.0  # A word or two can't show that a text is wrong.
LEAST_MEAN_DEFICIT, LEAST_SUMMED_DEFICIT = 3.5, 70.0  # A word that fits poorly exceeds both.
MOST_SHOWN_WORDS = 12
logger = logging.getLogger(__name__)


class Doubt(NamedTuple):
    """A row of transcripts.csv. `doubt` is 100 or more for a whole recording, and else less."""

    recording: str
    start: float
    end: float
    text: str
    problem: str
    doubt: float


def _quoted(words: list[str]) -> str:
    return " ".join(words[:MOST_SHOWN_WORDS]) + " ..." * (len(words) > MOST_SHOWN_WORDS)


def is_too_long(speech: Speech, lexicon: Lexicon) -> bool:
    words = (word for piece in speech.pieces for word in piece.words)
    n_phones = sum(len(lexicon.likeliest_phones(word)) for word in words)
    return n_phones > MOST_PHONES_A_FRAME * len(speech.features)


def refusal(scorer: Scorer) -> Doubt | None:
    """Return the reason why a recording's transcript can't be used, if there is one."""
    speech = scorer.speech
    text = _quoted([word for piece in speech.pieces for word in piece.words])
    where = (speech.name, speech.pieces[0].span[0], speech.pieces[-1].span[1], text)
    if is_too_long(speech, scorer.lexicon):
        return Doubt(*where, TOO_LONG, 200)
    own, reverse = scorer.losses()
    if own > max(MOST_LOSS_RATIO * reverse, LEAST_LOSS):
        return Doubt(*where, NOT_ITS_OWN, 100 + min(own / max(reverse, 1), 99))
    return None


def doubts_of_path(path: Path, speech: Speech, lexicon: Lexicon) -> list[Doubt]:
    """List the words that were left out or fit poorly, and the speech that got the filler."""
    piece, found = path.piece, []

    def add(first: int, stop: int, words: list[str], problem: str, doubt: float) -> None:
        times = speech.time_before(piece.frames.start + np.array([first, stop]))
        start, end = np.clip(times, *piece.span).tolist()
        found.append(Doubt(speech.name, start, end, _quoted(words), problem, min(doubt, 99)))

    if not len(path.states):
        if piece.words:
            add(0, piece.n_frames, piece.words, NOT_ALIGNED, 99)
        return found
    is_filler = path.states // N_STATES == lexicon.filler
    kinds = np.where(is_filler & (path.words < 0), -2, path.words)
    starts = np.flatnonzero(np.diff(kinds, prepend=-3)).tolist()
    n_spoken = 0
    for first, stop in zip([*starts, len(kinds)], [*starts[1:], len(kinds), 0], strict=True):
        word = kinds[first] if stop else len(piece.words)
        if word == -2:
            add(first, stop, [], NOT_WRITTEN, FILLER_DEFICIT + (stop - first) / 20)
        if word < 0:
            continue
        if skipped := piece.words[n_spoken:word]:
            add(first, first, skipped, NOT_SPOKEN, FILLER_DEFICIT + len(skipped))
        n_spoken = word + 1
        deficits = path.deficits[first:stop] * ~is_filler[first:stop]
        if deficits.sum() > max(LEAST_SUMMED_DEFICIT, LEAST_MEAN_DEFICIT * len(deficits)):
            add(first, stop, [piece.words[word]], POOR_FIT, float(deficits.mean()))
    return found


def doubts_of_text(words: list[Segment], speech: Speech, lexicon: Lexicon) -> list[Doubt]:
    """List the aligned words that have no pronunciation, or only a guessed one."""
    found = []
    for start, end, word in words:
        if lexicon.pronunciation(word) is None:
            found.append(Doubt(speech.name, start, end, word, NO_PHONES, FILLER_DEFICIT))
        elif lexicon.is_guessed(word):
            found.append(Doubt(speech.name, start, end, word, GUESSED, 1))
    return found


def summarised(doubts: list[Doubt]) -> list[str]:
    """Return a sentence for each kind of problem that changes what the user gets."""
    recordings, words = defaultdict(list), defaultdict(list)
    for doubt in doubts:
        recordings[doubt.problem].append(doubt.recording)
        words[doubt.problem].append(doubt.text)
    lines = [
        f"{len(names):,} recording(s) are labelled without their transcript, as {problem}: "
        f"{listed(names)}."
        for problem in WHOLE
        if (names := recordings[problem])
    ]
    if unspoken := sorted(set(words[NO_PHONES])):
        lines.append(
            f"Digits and signs have no pronunciation, so their phones are labelled without the "
            f"text: {listed(unspoken)}, in {listed(sorted(set(recordings[NO_PHONES])))}. Spell "
            "them out."
        )
    if guessed := sorted({word.casefold() for word in words[GUESSED]}):
        lines.append(
            f"{len(guessed):,} word(s) are not in the dictionary, and were guessed from their "
            f"letters: {listed(guessed)}."
        )
    return lines
