"""Measuring how poorly a transcript matches its recording, and deciding whether to use it.

A frame's deficit is the log likelihood that it loses when the path must follow the text. A text's
loss is the sum of its deficits. Its ratio is that loss divided by the loss of rival texts, which
are copies of it with the phones replaced.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from measureprop.speech.alignment.broad_classes import VOWEL, broad_classes
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.paths import FILLER_COST, FILLER_DEFICIT, SCALE, Path, Scorer
from measureprop.speech.alignment.search import N_STATES

# A text gets as many rivals as have about 40 phones in all: at least 1, and at most 8.
RIVAL_PHONES, MAX_RIVALS = 40, 8
PSEUDO_LOSS = 10.0  # It is added to the ratio's denominator, which could otherwise be zero.
# Most right texts have a ratio below 0.35, and most wrong ones a ratio above 0.55.
MATCHING_RATIO, FAILING_RATIO = 0.35, 0.55
MAX_SUSPICION = 0.8  # A text is doubted if `Typical.suspicion` exceeds this.
MIN_TYPICAL_DEFICIT = 1.0  # This floor keeps the thresholds from tightening on a very clean corpus.
# A text is rejected if its ratio is over both 0.6 and twice the typical ratio, and its loss exceeds
# twice the typical loss for its length by over 150. A single word rarely loses that much.
REJECT_FACTOR, MIN_REJECT_RATIO, MIN_EXCESS_LOSS = 2.0, 0.6, 150.0
MIN_PASSAGE_FRAMES = 300  # A text is not rejected if a passage of at least 3 s matches well.


class Mismatch(NamedTuple):
    """The evidence against a transcript. Speech around the text doesn't count."""

    loss: float  # the summed deficits of its phones, and the cost of the words that were left out
    n_frames: int  # the number of frames that its phones cover
    ratio: float  # its loss divided by its rivals' loss, which is near 1 for a wrong text
    best_ratio: float  # the lowest of `ratio` and the ratios of its long, well-matching passages


class Verdict(Enum):
    """What is done with a transcript."""

    TRUSTED = auto()  # It is aligned, and used in training.
    DOUBTED = auto()  # It is aligned, but kept out of training.
    REJECTED = auto()  # The recording is labelled without it.
    UNCHECKED = auto()  # Most texts match poorly, so right and wrong ones can't be told apart.


class Typical(NamedTuple):
    """The ratio and the deficit of a typical right text, against which each text is judged."""

    ratio: float = MATCHING_RATIO
    deficit: float = 1.5  # the mean over the frames that its phones cover

    @classmethod
    def of(cls, mismatches: Sequence[Mismatch], *, has_labels: bool) -> Self:
        """Return the medians over a corpus, or the defaults if those would describe wrong texts.

        An aligner that learnt from labels is reliable, so its poor median ratio means that most
        texts are wrong. Without labels the aligner itself may have failed, and the ratio is kept.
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


def _losses(path: Path, lexicon: Lexicon) -> tuple[float, float, int]:
    """Return a path's total loss, its loss without pauses and fillers, and its phones' frames."""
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

    A wrong text scores about as well as its rivals, however good or poor the model is.
    """
    lexicon, rng = scorer.lexicon, np.random.default_rng(0)
    n_phones = sum(len(lexicon.likeliest_phones(w)) for p in scorer.pieces for w in p.words)
    n_rivals = np.clip(RIVAL_PHONES // max(n_phones, 1), 1, MAX_RIVALS)
    rivals = [scorer.paths_with(_substitution(lexicon, rng)) for _ in range(n_rivals)]
    whole, losses, n_frames = np.array([_losses(path, lexicon) for path in scorer.paths]).T
    of_rivals = np.mean([[_losses(path, lexicon)[0] for path in paths] for paths in rivals], axis=0)
    # The loss of the speech around the text is taken off the rivals' totals too.
    rival_losses = losses + of_rivals - whole
    ratio = float(losses.sum() / (max(rival_losses.sum(), 0) + PSEUDO_LOSS))
    by_passage = losses / (np.maximum(rival_losses, 0) + PSEUDO_LOSS)
    is_good = (n_frames >= MIN_PASSAGE_FRAMES) & (by_passage < MATCHING_RATIO)
    best_ratio = float(by_passage[is_good].min(initial=ratio))
    return Mismatch(float(losses.sum()), int(n_frames.sum()), ratio, best_ratio)
