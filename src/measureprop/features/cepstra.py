"""Mel-frequency and perceptual linear prediction cepstra. Spectra are computed in float32."""

from functools import cache

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from measureprop.features.framing import check_samples, iter_chunks, window_and_step
from measureprop.runtime.threads import row_blocks

N_CEPSTRA = 13
N_MFCC_BANDS, N_PLP_BANDS = 26, 23
PRE_EMPHASIS = 0.97
INT16_SCALE = 32768.0  # The reference implementations take samples in the range of int16.
LIFTER = 1 + 11 * np.sin(np.pi * np.arange(N_CEPSTRA) / 22)
MIN_ENERGY = 2.0**-52  # An MFCC band of digital silence gets this energy, to keep its log finite.
BLOCK_SAMPLES = 1 << 16  # The FFT takes this many samples at once, which fit the processor's cache.


def _fft_size(sample_rate: float) -> int:
    return 1 << (window_and_step(sample_rate)[0] - 1).bit_length()


def compute_band_energies(frames: np.ndarray, taper: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Apply `filters`, of the shape (bins, bands), to the power spectrum of each tapered frame."""
    fft_size = 2 * (len(filters) - 1)
    taper, filters = taper.astype(np.float32), filters.astype(np.float32)
    padded = np.zeros((min(len(frames), max(1, BLOCK_SAMPLES // fft_size)), fft_size), np.float32)
    energies = np.empty((len(frames), filters.shape[1]), np.float32)
    for block in row_blocks(len(frames), len(padded)):
        tapered = padded[: block.stop - block.start]
        np.multiply(frames[block], taper, out=tapered[:, : len(taper)])
        parts = scipy.fft.rfft(tapered).view(np.float32)  # real and imaginary parts, in turn
        parts *= parts
        np.matmul(parts[:, ::2] + parts[:, 1::2], filters, out=energies[block])
    return energies


@cache
def make_mel_filters(n_bands: int, fft_size: int, sample_rate: float) -> np.ndarray:
    """Return triangular filters whose corners lie on FFT bins, in the shape (bins, bands)."""
    mels = np.linspace(0, 2595 * np.log10(1 + sample_rate / 2 / 700), n_bands + 2)
    corners = np.floor((fft_size + 1) * (700 * (10 ** (mels / 2595) - 1)) / sample_rate)
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(fft_size // 2 + 1)[:, None]
    rising = (bins - low) / np.maximum(peak - low, 1)
    falling = (high - bins) / np.maximum(high - peak, 1)
    return np.maximum(np.where(bins < peak, rising, falling), 0)


def mfcc(samples: ArrayLike, sample_rate: int) -> np.ndarray:
    """Compute 13 MFCCs for each 25 ms Hamming window, every 10 ms. The first is the log energy.

    `samples` is one channel in [-1, 1]. Returns a float32 array of shape (n_frames, 13).

    Examples
    --------
    >>> mfcc(np.sin(np.arange(16000) / 10), 16000).shape
    (98, 13)
    """
    samples = check_samples(samples, sample_rate)
    window, step = window_and_step(sample_rate)
    filters = make_mel_filters(N_MFCC_BANDS, _fft_size(sample_rate), sample_rate)
    filters = np.column_stack([filters, np.ones(len(filters))])  # The last gives the total energy.
    taper = np.hamming(window) * INT16_SCALE / np.sqrt(_fft_size(sample_rate))
    blocks = []
    for chunk in iter_chunks(len(samples), sample_rate):
        signal = samples[chunk].astype(np.float32)
        signal[1:] -= PRE_EMPHASIS * signal[:-1]
        signal[0] -= PRE_EMPHASIS * samples[chunk.start - 1] if chunk.start else 0
        frames = sliding_window_view(signal, window)[::step]
        logs = np.log(np.maximum(compute_band_energies(frames, taper, filters), MIN_ENERGY))
        cepstra = scipy.fft.dct(logs[:, :-1], norm="ortho")[:, :N_CEPSTRA] * LIFTER
        cepstra[:, 0] = logs[:, -1]
        blocks.append(cepstra)
    return np.concatenate(blocks, dtype=np.float32)


@cache
def _loudness_filters(sample_rate: float) -> np.ndarray:
    """Return the mel filterbank with equal-loudness weights, in the shape (bins, bands)."""
    mel = 1127 * np.log1p(np.fft.rfftfreq(_fft_size(sample_rate), 1 / sample_rate) / 700)
    edges, spacing = np.linspace(1127 * np.log1p(20 / 700), mel[-1], N_PLP_BANDS + 2, retstep=True)
    triangles = np.maximum(0, 1 - np.abs(mel[:, None] - edges[1:-1]) / spacing)
    f2 = (700 * np.expm1(edges[1:-1] / 1127)) ** 2
    return triangles * (f2 / (f2 + 1.6e5)) ** 2 * (f2 + 1.44e6) / (f2 + 9.61e6)


def _lags_to_cepstra(lags: np.ndarray) -> np.ndarray:
    """Convert autocorrelations (13, frames) to LPC by Levinson-Durbin, and those to cepstra."""
    predictor = np.zeros_like(lags)
    error = lags[0].copy()
    for order in range(1, N_CEPSTRA):
        predicted = (predictor[1:order] * lags[order - 1 : 0 : -1]).sum(axis=0)
        reflection = (lags[order] - predicted) / error
        predictor[1:order] -= reflection * predictor[order - 1 : 0 : -1]
        predictor[order] = reflection
        error *= np.maximum(1 - reflection**2, 1e-5)
    cepstra = np.zeros_like(lags)
    cepstra[0] = np.log(error)
    for n in range(1, N_CEPSTRA):
        products = cepstra[1:n] * predictor[n - 1 : 0 : -1]
        cepstra[n] = predictor[n] + (np.arange(1, n) / n) @ products
    return cepstra


def plp(samples: ArrayLike, sample_rate: int) -> np.ndarray:
    """Compute 13 PLP cepstra (Hermansky, 1990) as Kaldi does, with a Hamming window and no dither.

    `samples` is one channel in [-1, 1]. Returns a float32 array of shape (n_frames, 13), c0 first.

    Examples
    --------
    >>> plp(np.sin(np.arange(16000) / 10), 16000).shape
    (98, 13)
    """
    samples = check_samples(samples, sample_rate)
    window, step = window_and_step(sample_rate)
    taper, filters = np.hamming(window) * INT16_SCALE, _loudness_filters(sample_rate)
    blocks = []
    for chunk in iter_chunks(len(samples), sample_rate):
        signal = samples[chunk].astype(np.float32)
        frames = sliding_window_view(signal, window)[::step]
        means = np.einsum("ij->i", frames)[:, None] / window
        # Each frame loses its mean and is then pre-emphasised, with its first sample repeated.
        emphasised = np.append(signal[:1], signal[1:] - PRE_EMPHASIS * signal[:-1])
        centred = sliding_window_view(emphasised, window)[::step] - (1 - PRE_EMPHASIS) * means
        centred[:, :1] = (1 - PRE_EMPHASIS) * (frames[:, :1] - means)
        loudness = np.maximum(compute_band_energies(centred, taper, filters), 1e-10) ** 0.33333
        padded = np.pad(loudness.astype(float), ((0, 0), (1, 1)), mode="edge")
        lags = scipy.fft.irfft(padded)[:, :N_CEPSTRA]
        blocks.append(_lags_to_cepstra(np.ascontiguousarray(lags.T)).T * LIFTER)
    return np.concatenate(blocks, dtype=np.float32)
