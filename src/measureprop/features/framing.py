"""The grid of 25 ms windows every 10 ms that all features share, and operations on frames."""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy
from numpy.typing import ArrayLike

from measureprop.runtime.threads import row_blocks
from measureprop.utils.checks import InputError, check_number

WINDOW_SECONDS = 0.025
STEP_SECONDS = 0.01
CHUNK_FRAMES = 2000  # the number of frames that are computed at once
MAX_SAMPLE = 1e10  # The power of larger samples would overflow float32.
MIN_STD = 1e-5  # A column with a smaller standard deviation is constant, as in digital silence.


def window_and_step(sample_rate: float) -> tuple[int, int]:
    return int(WINDOW_SECONDS * sample_rate + 0.5), int(STEP_SECONDS * sample_rate + 0.5)


def count_frames(n_samples: int, sample_rate: float) -> int:
    window, step = window_and_step(sample_rate)
    return max(0, (n_samples - window) // step + 1)


def frame_centres(n_frames: int, sample_rate: float) -> np.ndarray:
    window, step = window_and_step(sample_rate)
    return (np.arange(n_frames) * step + window / 2) / sample_rate


def check_samples(samples: ArrayLike, sample_rate: float) -> np.ndarray:
    check_number("sample_rate", sample_rate, at_least=2000)
    samples = np.asarray(samples)
    if samples.ndim != 1:
        raise InputError(
            f"samples must be one channel, of shape (n_samples,); got {samples.shape}."
        )
    if samples.dtype.kind != "f":
        raise InputError(
            f"samples must be floats in [-1, 1]; got {samples.dtype}. Divide int16 by 32768."
        )
    peak = float(np.maximum(samples.max(initial=0), -samples.min(initial=0)))
    if not np.isfinite(peak):
        raise InputError("samples contain NaN or infinity.")
    if peak > MAX_SAMPLE:
        raise InputError(f"samples must be floats in [-1, 1]; one has the magnitude {peak:.3g}.")
    if not count_frames(len(samples), sample_rate):
        raise InputError(f"{len(samples)} samples are too short for one 25 ms frame.")
    return samples


def iter_chunks(n_samples: int, sample_rate: float) -> Iterator[slice]:
    """Yield overlapping slices of the samples, each for at most CHUNK_FRAMES frames."""
    window, step = window_and_step(sample_rate)
    for frames in row_blocks(count_frames(n_samples, sample_rate), CHUNK_FRAMES):
        yield slice(frames.start * step, (frames.stop - 1) * step + window)


def append_deltas(frames: np.ndarray, order: int) -> np.ndarray:
    """Append `order` orders of deltas, each a regression over five frames."""
    parts = [frames]
    for _ in range(order):
        parts.append(
            scipy.ndimage.correlate1d(parts[-1], np.arange(-2, 3) / 10, axis=0, mode="nearest")
        )
    return np.hstack(parts)


class Moments:
    """The mean and the standard deviation of each column, over all frames that were added."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = self._scatter = np.zeros(())

    def add(self, frames: np.ndarray) -> None:
        """Pool the frames with the earlier ones, by the formula of Chan, Golub and LeVeque."""
        centred = frames.astype(float)
        mean = np.einsum("ij->j", centred) / len(frames)
        centred -= mean
        shift, share = mean - self.mean, len(frames) / (self.count + len(frames))
        scatter = np.einsum("ij,ij->j", centred, centred) + self.count * share * shift**2
        self.mean, self._scatter = self.mean + share * shift, self._scatter + scatter
        self.count += len(frames)

    @property
    def std(self) -> np.ndarray:
        """The standard deviations, with 1 for each constant column."""
        std = np.sqrt(self._scatter / self.count)
        return np.where(std > MIN_STD, std, 1)

    def standardise(self, frames: np.ndarray) -> np.ndarray:
        """Standardise in float64, and return float32."""
        return ((frames - self.mean) / self.std).astype(np.float32)


def fit_pca(recordings: Iterable[np.ndarray], n_components: int) -> np.ndarray:
    """Fit a matrix for `project` that standardises the frames and then applies PCA."""
    moments, products = Moments(), np.zeros(())
    for frames in recordings:
        frames = frames.astype(float)
        moments.add(frames)
        products = products + frames.T @ frames
    mean, std = moments.mean, moments.std
    covariance = products / moments.count - np.outer(mean, mean)
    _, axes = np.linalg.eigh(covariance / np.outer(std, std))
    axes = axes[:, ::-1][:, :n_components]
    axes = axes * np.sign(axes.sum(axis=0)) / std[:, None]
    return np.vstack([axes, -mean @ axes])


def project(frames: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """Apply a projection whose last row is an offset."""
    return frames @ projection[:-1] + projection[-1]
