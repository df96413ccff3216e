"""Judging whether a transcript belongs to its recording, and listing what a person should check.

A text's loss is the sum of its frames' deficits, which `paths` defines. Its ratio is that loss
divided by the loss of rival texts, which are copies of it with other phones substituted.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, Self

import numpy as np

from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.paths import (
    ACOUSTIC_SCALE,
    FILLER_COST,
    FILLER_DEFICIT,
    RecordingSearch,
    ViterbiPath,
)
from measureprop.speech.formats.phones import VOWEL
from measureprop.speech.formats.segments import Segment
from measureprop.speech.recording import Recording
from measureprop.utils.text import join_names

# A short text is compared with up to 8 rivals, so that they have about 40 phones in all.
RIVAL_PHONES, MAX_RIVALS = 40, 8
PSEUDO_LOSS = 10.0  # It is added to the ratio's denominator, which could otherwise be zero.
# Most right texts have a ratio below 0.35, and most wrong ones a ratio above 0.55.
MATCHING_RATIO, FAILING_RATIO = 0.35, 0.55
MAX_SUSPICION = 0.8  # A text is doubted if `Baseline.suspicion` exceeds this.
MIN_TYPICAL_DEFICIT = 1.0  # This floor keeps the thresholds from tightening on a very clean corpus.
# A text is rejected if its ratio is over both 0.6 and twice the typical ratio, and its loss exceeds
# twice the typical loss for its length by over 150. A single word rarely loses that much.
REJECT_FACTOR, MIN_REJECT_RATIO, MIN_EXCESS_LOSS = 2.0, 0.6, 150.0
MIN_PASSAGE_FRAMES = 300  # A text is not rejected if a passage of at least 3 s matches well.

# Problems with a whole transcript, which is then not used.
WRONG_TEXT = "the text is not this recording's"
TOO_LONG = "the text is far too long for the audio"
EMPTY = "the text is empty"
UNREADABLE = "the text can't be read"
REJECTIONS = (WRONG_TEXT, TOO_LONG, EMPTY, UNREADABLE)
# Problems with a whole transcript, which is still aligned.
MAYBE_WRONG_TEXT = "the text may not be this recording's"
ALL_TEXTS_POOR = "the texts don't fit the corpus"
# Problems at one place within a transcript.
NOT_ALIGNED = "the text doesn't match here"
NOT_SPOKEN = "these words are not spoken"
NOT_WRITTEN = "this speech is not in the text"
POOR_FIT = "the word fits poorly"
NO_PHONES = "digits or signs have no phones"
IN_OVERLAP = "these words overlap another speaker's, and are not aligned"
OUTSIDE_AUDIO = "these words are timed outside the audio"
GUESSED = "the word is not in the dictionary"
# These are followed by a colon and the letters or phones.
UNSEEN_LETTERS = "no label or dictionary entry shows how these letters sound"
UNSEEN_PHONES = "the model has not learnt these phones"
UNCHECKED_ADVICE = (
    "The texts don't fit the corpus, so don't rely on their alignment. Either they belong to other "
    "recordings, or training without labels failed, as it can on little speech or on irregular "
    "spelling. If the texts are right, mark the utterances in a tier, or label a few recordings."
)

MAX_PHONES_PER_FRAME = 0.3  # A phone lasts at least 3 frames, so at most 1/3 can fit.
MAX_LOCAL_DOUBT = 90  # Places score at most 90, so that whole transcripts are listed first.
MAX_DOUBT = 200  # for a transcript that is unusable whatever the audio holds
MIN_MEAN_DEFICIT, MIN_SUMMED_DEFICIT = 3.5, 70.0  # A word fits poorly if it exceeds both.
MAX_SHOWN_WORDS = 12
_UNTRANSCRIBED = -2  # the word index of speech that the filler absorbed; a pause has -1


class Mismatch(NamedTuple):
    """How poorly a transcript matches the audio. Untranscribed speech around it doesn't count."""

    loss: float  # the summed deficits of its phones, and the cost of the words that were left out
    n_frames: int  # the number of frames that its phones cover
    ratio: float  # its loss divided by its rivals' loss, which is near 1 for a wrong text
    best_ratio: float  # the lowest of `ratio` and the ratios of its long, well-matching passages


class Verdict(Enum):
    """What is done with a transcript. The value is the problem that transcripts.csv lists."""

    TRUSTED = ""  # It is aligned, and used in training.
    DOUBTED = MAYBE_WRONG_TEXT  # It is aligned, but kept out of training.
    REJECTED = WRONG_TEXT  # The recording is labelled without it.
    UNCHECKED = ALL_TEXTS_POOR  # It is aligned. Most texts match too poorly to single any out.


class Baseline(NamedTuple):
    """The ratio and the deficit of a typical right text, against which each text is judged."""

    ratio: float = MATCHING_RATIO
    deficit: float = 1.5  # the mean over the frames that its phones cover

    @classmethod
    def estimate(cls, mismatches: Sequence[Mismatch], *, has_labels: bool) -> Self:
        """Return the medians over a corpus, or the defaults if most of its texts are wrong.

        An aligner that was trained on labels is reliable, so a poor median ratio means wrong texts.
        Without labels the aligner itself may have failed, so the poor ratio is kept as a warning.
        """
        spoken = [one for one in mismatches if one.n_frames]
        if not spoken:
            return cls()
        ratio, deficit = np.median([(one.ratio, one.loss / one.n_frames) for one in spoken], axis=0)
        if has_labels and ratio > FAILING_RATIO:
            return cls()
        return cls(float(ratio), max(float(deficit), MIN_TYPICAL_DEFICIT))

    def suspicion(self, mismatch: Mismatch) -> float:
        """Return the text's ratio times its mean deficit, divided by the typical mean deficit."""
        return mismatch.ratio * mismatch.loss / max(mismatch.n_frames, 1) / self.deficit

    def judge(self, mismatch: Mismatch) -> Verdict:
        if self.ratio > FAILING_RATIO:
            return Verdict.UNCHECKED
        excess = mismatch.loss - REJECT_FACTOR * self.deficit * mismatch.n_frames
        is_like_rivals = mismatch.best_ratio > max(REJECT_FACTOR * self.ratio, MIN_REJECT_RATIO)
        if is_like_rivals and excess > MIN_EXCESS_LOSS:
            return Verdict.REJECTED
        is_doubted = mismatch.ratio > FAILING_RATIO or self.suspicion(mismatch) > MAX_SUSPICION
        return Verdict.DOUBTED if is_doubted else Verdict.TRUSTED


def _measure_losses(path: ViterbiPath, lexicon: Lexicon) -> tuple[float, float, int]:
    """Return a path's total loss, its loss in the text's phones, and those phones' frame count."""
    piece = path.piece
    if not len(path.states):
        n_frames = piece.n_frames if piece.words and not piece.is_exact else 0
        return FILLER_DEFICIT * n_frames, FILLER_DEFICIT * n_frames, n_frames
    codes, deficits = path.states // N_STATES, np.maximum(path.deficits, 0)
    is_text = (codes != lexicon.pause) & (codes != lexicon.filler)
    n_skipped = len(piece.words) - len(np.unique(path.words[path.words >= 0]))
    n_fillers = np.sum(path.is_onset & (codes == lexicon.filler) & (path.words < 0))
    skips = n_skipped * path.skip_cost / ACOUSTIC_SCALE
    total = deficits.sum() + skips + n_fillers * FILLER_COST / ACOUSTIC_SCALE
    return float(total), float(deficits[is_text].sum() + skips), int(is_text.sum())


def _draw_substitution(lexicon: Lexicon, rng: np.random.Generator) -> np.ndarray:
    """Map each vowel to another vowel, and each consonant to another consonant."""
    families = lexicon.families
    is_vowel = lexicon.broad_classes == VOWEL
    substitutes = np.arange(len(families))
    for members in (is_vowel, ~is_vowel):
        cycle = rng.permutation(np.setdiff1d(families[:-1][members], families[lexicon.pause]))
        substitutes[cycle] = np.roll(cycle, 1)
    return substitutes[families]


def measure_mismatch(search: RecordingSearch) -> Mismatch:
    """Compare a text with rivals that have its pattern of vowels and consonants, but other phones.

    A wrong text scores about as well as its rivals, however good or poor the model is.
    """
    lexicon, rng = search.lexicon, np.random.default_rng(0)
    n_phones = lexicon.count_phones(search.pieces)
    n_rivals = np.clip(RIVAL_PHONES // max(n_phones, 1), 1, MAX_RIVALS)
    rivals = [search.align_substituted(_draw_substitution(lexicon, rng)) for _ in range(n_rivals)]
    totals, losses, n_frames = np.array([_measure_losses(path, lexicon) for path in search.paths]).T
    rival_totals = np.mean(
        [[_measure_losses(path, lexicon)[0] for path in paths] for paths in rivals], axis=0
    )
    # The loss of the speech around the text is subtracted from the rivals' totals too.
    rival_losses = losses + rival_totals - totals
    ratio = float(losses.sum() / (max(rival_losses.sum(), 0) + PSEUDO_LOSS))
    passage_ratios = losses / (np.maximum(rival_losses, 0) + PSEUDO_LOSS)
    matches_well = (n_frames >= MIN_PASSAGE_FRAMES) & (passage_ratios < MATCHING_RATIO)
    best_ratio = float(passage_ratios[matches_well].min(initial=ratio))
    return Mismatch(float(losses.sum()), int(n_frames.sum()), ratio, best_ratio)


class Doubt(NamedTuple):
    """A row of transcripts.csv. `doubt` is 100 or more where a transcript was not used."""

    recording: str
    start: float
    end: float
    text: str
    problem: str
    doubt: float


def _abbreviate(words: list[str]) -> str:
    return " ".join(words[:MAX_SHOWN_WORDS]) + " ..." * (len(words) > MAX_SHOWN_WORDS)


def is_too_long(recording: Recording, lexicon: Lexicon) -> bool:
    return lexicon.count_phones(recording.pieces) > MAX_PHONES_PER_FRAME * len(recording.cepstra)


def flag_transcript(recording: Recording, problem: str, doubt: float) -> Doubt:
    text = _abbreviate([word for piece in recording.pieces for word in piece.words])
    start, end = recording.pieces[0].span[0], recording.pieces[-1].span[1]
    return Doubt(recording.printable_name, start, end, text, problem, doubt)


def flag_verdict(recording: Recording, verdict: Verdict, suspicion: float) -> list[Doubt]:
    """Return the row for a transcript that is not trusted. Suspicion adds up to 9 to its doubt."""
    if verdict is Verdict.TRUSTED:
        return []
    min_doubt = 100 if verdict is Verdict.REJECTED else MAX_LOCAL_DOUBT + 1
    return [flag_transcript(recording, verdict.value, min_doubt + 9 * suspicion / (1 + suspicion))]


def flag_alignment(path: ViterbiPath, recording: Recording, lexicon: Lexicon) -> list[Doubt]:
    """List the words that were skipped or fit poorly, and the speech that the filler absorbed."""
    piece, found = path.piece, []

    def add(first: int, stop: int, words: list[str], problem: str, doubt: float) -> None:
        times = recording.time_before(piece.frames.start + np.array([first, stop]))
        start, end = np.clip(times, *piece.span).tolist()
        text, doubt = " ".join(words), min(doubt, MAX_LOCAL_DOUBT)
        found.append(Doubt(recording.printable_name, start, end, text, problem, doubt))

    if not len(path.states):
        if piece.words:
            add(0, piece.n_frames, piece.words, NOT_ALIGNED, MAX_LOCAL_DOUBT)
        return found
    is_filler = path.states // N_STATES == lexicon.filler
    frame_words = np.where(is_filler & (path.words < 0), _UNTRANSCRIBED, path.words)
    starts = np.flatnonzero(np.diff(frame_words, prepend=-3)).tolist()
    n_spoken = 0
    # The loop ends with an empty run, which reports the words that were skipped at the end.
    for first, stop in zip(
        [*starts, len(frame_words)], [*starts[1:], len(frame_words), 0], strict=True
    ):
        word = frame_words[first] if stop else len(piece.words)
        if word == _UNTRANSCRIBED:
            add(first, stop, [], NOT_WRITTEN, FILLER_DEFICIT + (stop - first) / 20)
        if word < 0:
            continue
        if skipped := piece.words[n_spoken:word]:
            add(first, first, skipped, NOT_SPOKEN, FILLER_DEFICIT + len(skipped))
        n_spoken = word + 1
        # Frames that were scored as the filler have a fixed deficit, which is not counted.
        deficits = path.deficits[first:stop] * (path.deficits[first:stop] != FILLER_DEFICIT)
        if deficits.sum() > max(MIN_SUMMED_DEFICIT, MIN_MEAN_DEFICIT * len(deficits)):
            add(first, stop, [piece.words[word]], POOR_FIT, float(deficits.mean()))
    return found


def flag_pronunciations(
    words: list[Segment], recording: Recording, lexicon: Lexicon, n_modelled: int
) -> list[Doubt]:
    """List the aligned words whose pronunciation is missing or guessed, or has unknown phones."""
    found = []
    for start, end, word in words:
        pronunciation = lexicon.pronunciation(word)
        codes = sorted(set(map(int, pronunciation.arcs[:, 2]))) if pronunciation else []
        if letters := lexicon.unseen_letters(word):
            problem, doubt = f"{UNSEEN_LETTERS}: {' '.join(dict.fromkeys(letters))}", FILLER_DEFICIT
        elif pronunciation is None:
            problem, doubt = NO_PHONES, FILLER_DEFICIT
        elif phones := [lexicon.phones[code] for code in codes if code >= n_modelled]:
            problem, doubt = f"{UNSEEN_PHONES}: {' '.join(phones)}", FILLER_DEFICIT
        elif lexicon.is_guessed(word):
            problem, doubt = GUESSED, 1
        else:
            continue
        found.append(Doubt(recording.printable_name, start, end, word, problem, doubt))
    return found


def summarise_doubts(doubts: list[Doubt], *, is_training: bool) -> list[str]:
    """Return a sentence for the summary about each kind of problem that affects the output."""
    recordings, words = defaultdict(list), defaultdict(list)
    symbols: dict[str, list[str]] = defaultdict(list)
    for doubt in sorted(doubts, key=lambda doubt: -doubt.doubt):
        problem, _, named = doubt.problem.partition(": ")
        recordings[problem].append(doubt.recording)
        words[problem].append(doubt.text)
        symbols[problem] += named.split()
    lines = [
        f"{len(names):,} recording(s) are labelled without their transcript, as {problem}: "
        f"{join_names(names)}."
        for problem in REJECTIONS
        if (names := recordings[problem])
    ]
    if recordings[ALL_TEXTS_POOR]:
        lines.insert(0, UNCHECKED_ADVICE)
    if names := recordings[MAYBE_WRONG_TEXT]:
        outcome = "aligned, but kept out of training" if is_training else "aligned even so"
        lines.append(
            f"{len(names):,} transcript(s) match their recording poorly. They are {outcome}: "
            f"{join_names(names)}."
        )
    for problem in (UNSEEN_LETTERS, UNSEEN_PHONES):
        if named_symbols := sorted(set(symbols[problem])):
            lines.append(
                f"{problem.capitalize()}: {join_names(named_symbols)}. Check their alignment in "
                f"{join_names(sorted(set(recordings[problem])))}."
            )
    if unspoken := sorted(set(words[NO_PHONES])):
        lines.append(
            f"Digits and signs have no pronunciation, so their phones are labelled without the "
            f"text: {join_names(unspoken)}, in {join_names(sorted(set(recordings[NO_PHONES])))}. "
            "Spell them out."
        )
    if guessed := sorted({word.casefold() for word in words[GUESSED]}):
        lines.append(
            f"{len(guessed):,} word(s) are not in the dictionary, and were guessed from their "
            f"parts or letters: {join_names(guessed)}."
        )
    return lines
