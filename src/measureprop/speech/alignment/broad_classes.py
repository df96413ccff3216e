"""Broad phonetic classes: pause, sibilant, vowel and other. They seed the flat start.

A truly flat start only converges on many short utterances, whose ends constrain the alignment. For
one long recording, it needs a first guess at how each class sounds.
"""

import re
import unicodedata

import numpy as np

from measureprop.hmm.lattice import N_STATES
from measureprop.speech.alignment.gaussians import expand_features

PAUSE, SIBILANT, VOWEL, OTHER = range(4)
_VOWEL = re.compile("[aeiou@æøœɐ-ɒɔɘ-ɞɤɨɪɯɵʉʊʌʏ]", re.IGNORECASE)
_SIBILANT = re.compile("[szɕʂʃʐʑʒ]", re.IGNORECASE)
_STRESS_AND_TONE = re.compile(
    '[0-9¹²³⁰-⁹\u02c8\u02cc\u02e5-\u02e9\u0300-\u0302\u0304\u030b\u030f\u1dc4-\u1dc9"]'
    "|(?<=[aeiouæøœɐ-ɒɔɘ-ɞɤɨɪɯɵʉʊʌʏ])\u030c"  # On a consonant, a caron is not a tone mark.
)
MIN_PAUSE_SHARE = 0.15  # At least the quietest 15% of the frames are taken for pauses.
SIBILANT_SHARE = 0.1  # The 10% with the most high-frequency energy are taken for sibilants.
VOWEL_SHARE = 0.47  # The loudest 47% of the frames outside pauses are taken for vowels.


def strip_stress_and_tone(phone: str) -> str:
    """Remove the marks of stress and tone, which MFCCs barely reflect."""
    return _STRESS_AND_TONE.sub("", unicodedata.normalize("NFD", phone)) or phone


def classify_phones(phones: list[str], pause: int) -> np.ndarray:
    """Infer each phone's broad class from its name."""
    bases = map(strip_stress_and_tone, phones)
    classes = np.array(
        [SIBILANT if _SIBILANT.match(p) else VOWEL if _VOWEL.match(p) else OTHER for p in bases]
    )
    classes[pause] = PAUSE
    return classes


def _quiet_share(loudness: np.ndarray) -> float:
    """Return the share of the frames that lie below Otsu's threshold on the loudness."""
    sums = np.cumsum(np.sort(loudness - loudness.mean()), dtype=float)[:-1]
    shares = np.arange(1, len(loudness)) / len(loudness)
    return float(shares[np.argmax(sums**2 / (shares * (1 - shares)))]) if len(shares) else 0.0


def guess_class_statistics(frames: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return for each state the mean statistics of the frames that sound like its broad class."""
    loudness, tilt = frames[:, 0], frames[:, 1]  # the first two cepstra
    pause_share = max(_quiet_share(loudness), MIN_PAUSE_SHARE)
    frame_classes = np.select(
        [
            loudness <= np.quantile(loudness, pause_share),
            tilt <= np.quantile(tilt, SIBILANT_SHARE),
            loudness >= np.quantile(loudness, 1 - VOWEL_SHARE * (1 - pause_share)),
        ],
        [PAUSE, SIBILANT, VOWEL],
        default=OTHER,
    )
    sums = np.eye(4, dtype=np.float32)[frame_classes].T @ expand_features(frames)
    return np.repeat((sums / np.maximum(sums[:, :1], 1))[classes], N_STATES, axis=0)
