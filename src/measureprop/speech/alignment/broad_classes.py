"""A first guess at how each phone sounds, from its name and from the loudness of the frames.

With no such guess, training only gets a hold on many short utterances, whose ends pin the text
down. One long recording has too few ends.
"""

import re

import numpy as np

from measureprop.speech.alignment.gaussians import powers
from measureprop.speech.alignment.lexicon import Lexicon
from measureprop.speech.alignment.search import N_STATES

VOWEL = re.compile(
    "[aeiou@\u00e0-\u00e6\u00e8-\u00ef\u00f2-\u00fcœɐ-ɒɔɘ-ɞɤɨɪɯɵʉʊʌʏ]", re.IGNORECASE
)
SIBILANT = re.compile("[szšžɕʂʃʐʑʒ]", re.IGNORECASE)
# These are quantiles of the loudness and of the spectral tilt, the first two cepstra.
PAUSE_BELOW, SIBILANT_BELOW, VOWEL_ABOVE = 0.15, 0.1, 0.6


def broad_class_means(frames: np.ndarray, lexicon: Lexicon) -> np.ndarray:
    """Return for each state the mean `powers` of the pauses, sibilants, vowels or other frames."""
    loudness, tilt = frames[:, 0], frames[:, 1]
    heard = np.select(
        [
            loudness <= np.quantile(loudness, PAUSE_BELOW),
            tilt <= np.quantile(tilt, SIBILANT_BELOW),
            loudness >= np.quantile(loudness, VOWEL_ABOVE),
        ],
        [0, 1, 2],
        default=3,
    )
    sums = np.eye(4, dtype=np.float32)[heard].T @ powers(frames)
    named = [1 if SIBILANT.match(p) else 2 if VOWEL.match(p) else 3 for p in lexicon.phones]
    named[lexicon.pause] = 0
    return np.repeat((sums / np.maximum(sums[:, :1], 1))[named], N_STATES, axis=0)
