"""What a phone's name says about its sound, and a first guess at the sound of each broad class.

With no such guess, training only gets a hold on many short utterances, whose ends pin the text
down. One long recording has too few ends.
"""

import re
import unicodedata

import numpy as np

from measureprop.speech.alignment.gaussians import powers
from measureprop.speech.alignment.search import N_STATES

PAUSE, SIBILANT, VOWEL, OTHER = range(4)
_VOWEL = re.compile("[aeiou@æøœɐ-ɒɔɘ-ɞɤɨɪɯɵʉʊʌʏ]", re.IGNORECASE)
_SIBILANT = re.compile("[szɕʂʃʐʑʒ]", re.IGNORECASE)
_STRESS_AND_TONE = re.compile(
    '[0-9¹²³⁰-⁹\u02c8\u02cc\u02e5-\u02e9\u0300-\u0302\u0304\u030b\u030f\u1dc4-\u1dc9"]'
    "|(?<=[aeiouæøœɐ-ɒɔɘ-ɞɤɨɪɯɵʉʊʌʏ])\u030c"  # On a consonant, a caron is no tone.
)
MIN_PAUSE_SHARE = 0.15
SIBILANT_SHARE = 0.1  # of all frames: those with the most energy at high frequencies
VOWEL_SHARE = 0.47  # of the frames that are no pause: the loudest


def base_phone(phone: str) -> str:
    """Remove the marks of stress and tone, which the aligner's features hardly show."""
    return _STRESS_AND_TONE.sub("", unicodedata.normalize("NFD", phone)) or phone


def broad_classes(phones: list[str], pause: int) -> np.ndarray:
    """Tell each phone's broad class from its name."""
    bases = map(base_phone, phones)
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


def broad_class_means(frames: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return for each state the mean `powers` of the frames that sound like its broad class."""
    loudness, tilt = frames[:, 0], frames[:, 1]  # the first two cepstra
    pause_share = max(_quiet_share(loudness), MIN_PAUSE_SHARE)
    heard = np.select(
        [
            loudness <= np.quantile(loudness, pause_share),
            tilt <= np.quantile(tilt, SIBILANT_SHARE),
            loudness >= np.quantile(loudness, 1 - VOWEL_SHARE * (1 - pause_share)),
        ],
        [PAUSE, SIBILANT, VOWEL],
        default=OTHER,
    )
    sums = np.eye(4, dtype=np.float32)[heard].T @ powers(frames)
    return np.repeat((sums / np.maximum(sums[:, :1], 1))[classes], N_STATES, axis=0)
