"""Measuring how poorly a transcript matches its recording, and deciding what follows from that."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from measureprop.speech.alignment.broad_classes import VOWEL, broad_classes
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.paths import FILLER_COST, FILLER_DEFICIT, SCALE, Path, Scorer
from measureprop.speech.alignment.search import N_STATES

# A short text is compared with several rivals, which together have about 40 phones.
RIVAL_PHONES, MAX_RIVALS = 40, 8
PSEUDO_LOSS = 10.0  # It keeps the ratio of a text without phones at zero.
MATCHING_RATIO, FAILING_RATIO = 0.35, 0.55  # Most right texts lie below one, most wrong above both.
MAX_SUSPICION = 0.8  # A text is doubted above this, or above the failing ratio.
MIN_TYPICAL_DEFICIT = 1.0  # A corpus that matches even better makes its texts no more suspect.
# It is rejected if its ratio and its mean deficit are both over twice the typical ones, the ratio
# is over 0.6, and the deficits beyond that allowance sum to over 150, which a word rarely reaches.
REJECT_FACTOR, MIN_REJECT_RATIO, MIN_EXCESS_LOSS = 2.0, 0.6, 150.0
MIN_PASSAGE_FRAMES = 300  # One passage with this much matching speech saves a long text.


class Mismatch(NamedTuple):
    """The evidence against a transcript. Speech around the text doesn't count."""

    loss: float  # the summed deficits of its phones, and the cost of the words that were left out
    n_frames: int  # that its phones cover
    ratio: float  # of its loss to that of texts with other phones; near 1 for a wrong text
    best_ratio: float  # the same, or less if one long passage matches better


class Verdict(Enum):
    TRUSTED = auto()
    DOUBTED = auto()  # It is aligned, but nothing learns from it.
    REJECTED = auto()  # The recording is labelled without it.
    UNCHECKED = auto()  # The aligner fits none of its corpus, so it can't tell.


class Typical(NamedTuple):
    """How the right texts of a corpus match. The defaults hold where that is unknown."""

    ratio: float = MATCHING_RATIO
    deficit: float = 1.5  # of a frame of speech

    @classmethod
    def of(cls, mismatches: Sequence[Mismatch], *, has_labels: bool) -> Self:
        """Take the medians. An aligner that learnt from labels may find most texts wrong."""
        spoken = [one for one in mismatches if one.n_frames]
        if not spoken:
            return cls()
        ratio, deficit = np.median([(one.ratio, one.loss / one.n_frames) for one in spoken], axis=0)
        if has_labels and ratio > FAILING_RATIO:
            return cls()
        return cls(float(ratio), max(float(deficit), MIN_TYPICAL_DEFICIT))

    def suspicion(self, mismatch: Mismatch) -> float:
        """Multiply the ratio by the mean deficit, in units of the typical one."""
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


def _losses(path: Path, lexicon: Lexicon) -> tuple[float, float, int]:
    """Return the loss of a whole path, its text's part of that, and its text's frames."""
    piece = path.piece
    if not len(path.states):
        n_frames = piece.n_frames if piece.words and not piece.is_exact else 0
        return FILLER_DEFICIT * n_frames, FILLER_DEFICIT * n_frames, n_frames
    codes, deficits = path.states // N_STATES, np.maximum(path.deficits, 0)
    is_text = (codes != lexicon.pause) & (codes != lexicon.filler)
    n_skipped = len(piece.words) - len(np.unique(path.words[path.words >= 0]))
    n_fillers = np.sum(path.is_onset & (codes == lexicon.filler) & (path.words < 0))
    skips = n_skipped * path.skip_cost / SCALE
    whole = deficits.sum() + skips + n_fillers * FILLER_COST / SCALE
    return float(whole), float(deficits[is_text].sum() + skips), int(is_text.sum())


def _substitution(lexicon: Lexicon, rng: np.random.Generator) -> np.ndarray:
    """Map each vowel to another vowel, and each consonant to another consonant."""
    families = lexicon.families
    is_vowel = broad_classes(lexicon.phones, lexicon.pause) == VOWEL
    substitutes = np.arange(len(families))
    for members in (is_vowel, ~is_vowel):
        cycle = rng.permutation(np.setdiff1d(families[:-1][members], families[lexicon.pause]))
        substitutes[cycle] = np.roll(cycle, 1)
    return substitutes[families]


def measure_mismatch(scorer: Scorer) -> Mismatch:
    """Compare a text with rivals that have its pattern of vowels and consonants, but other phones.

    Another recording's text does about as well as those, however good or poor the model is.
    """
    lexicon, rng = scorer.lexicon, np.random.default_rng(0)
    n_phones = sum(len(lexicon.likeliest_phones(w)) for p in scorer.pieces for w in p.words)
    n_rivals = np.clip(RIVAL_PHONES // max(n_phones, 1), 1, MAX_RIVALS)
    rivals = [scorer.paths_with(_substitution(lexicon, rng)) for _ in range(n_rivals)]
    whole, losses, n_frames = np.array([_losses(path, lexicon) for path in scorer.paths]).T
    of_rivals = np.mean([[_losses(path, lexicon)[0] for path in paths] for paths in rivals], axis=0)
    rival_losses = losses + of_rivals - whole
    ratio = float(losses.sum() / (max(rival_losses.sum(), 0) + PSEUDO_LOSS))
    by_passage = losses / (np.maximum(rival_losses, 0) + PSEUDO_LOSS)
    is_saving = (n_frames >= MIN_PASSAGE_FRAMES) & (by_passage < MATCHING_RATIO)
    best_ratio = float(by_passage[is_saving].min(initial=ratio))
    return Mismatch(float(losses.sum()), int(n_frames.sum()), ratio, best_ratio)
