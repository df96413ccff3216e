"""Replacing digital silence with the recording's own background noise.

Editors leave digital silence where they mute or join recordings. Its log energy lies so far below a
room's that it would dominate the features' normalisation, and no single model of a pause could fit
both kinds of silence.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from measureprop.features.framing import window_and_step
from measureprop.features.recipes import Mfcc

# A block of 10 ms is digital silence if it is within one step of 16-bit audio, which allows for
# dither, and at least 60 dB below the loudest block.
MAX_SILENT_POWER, MAX_SILENT_SHARE = 2.0**-30, 1e-6
NOISE_BLOCKS = 11  # The noise is copied from a stretch of 0.11 s.
NOISE_QUANTILE = 0.05  # It is the stretch at the 5th percentile, as the quietest may be a fade.
# If that stretch is within 20 dB of the loudest, it is speech, and is turned down to 40 dB below.
MAX_NOISE_SHARE, MUTED_SHARE = 1e-2, 1e-4


def fill_digital_silence(samples: np.ndarray, step: int) -> np.ndarray:
    """Return the samples with a quiet stretch copied over each silent block of `step` samples."""
    blocks = samples[: len(samples) // step * step].reshape(-1, step)
    power = np.einsum("ij,ij->i", blocks, blocks) / step
    is_silent = power <= min(MAX_SILENT_POWER, MAX_SILENT_SHARE * power.max(initial=0))
    if not is_silent.any():
        return samples
    centres = np.flatnonzero(
        ~scipy.ndimage.maximum_filter1d(is_silent, NOISE_BLOCKS, mode="constant", cval=1)
    )
    if not len(centres):
        return samples
    levels = scipy.ndimage.uniform_filter1d(power.astype(float), NOISE_BLOCKS)[centres]
    chosen = np.argsort(levels, kind="stable")[int(NOISE_QUANTILE * len(levels))]
    noise = blocks[centres[chosen] - NOISE_BLOCKS // 2 :][:NOISE_BLOCKS].ravel()
    if (share := levels[chosen] / levels.max()) > MAX_NOISE_SHARE:
        noise = noise * np.sqrt(MUTED_SHARE / share)
    filled, is_filled = samples.copy(), np.repeat(is_silent, step)
    # Playing the stretch forwards and then backwards avoids clicks at the joins.
    loop = np.append(noise, noise[::-1]).astype(samples.dtype)
    filled[: len(is_filled)][is_filled] = np.resize(loop, is_filled.sum())
    return filled


@dataclass(frozen=True, kw_only=True)
class FilledMfcc(Mfcc):
    """The MFCCs of a recording whose digital silence has been filled, for the aligner."""

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        step = window_and_step(self.sample_rate)[1]
        return super().extract(fill_digital_silence(samples, step), n_threads)
