"""Measuring how poorly a transcript matches its recording, and deciding whether to use it.

A text's loss is the sum of its frames' deficits, which `paths` defines. Its ratio is that loss
divided by the loss of rival texts, which are copies of it with other phones substituted.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment.broad_classes import VOWEL, classify_phones
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.paths import (
    ACOUSTIC_SCALE,
    FILLER_COST,
    FILLER_DEFICIT,
    RecordingSearch,
    ViterbiPath,
)

# A short text is compared with up to 8 rivals, so that they have about 40 phones in all.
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
    is_vowel = classify_phones(lexicon.phones, lexicon.pause) == VOWEL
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
