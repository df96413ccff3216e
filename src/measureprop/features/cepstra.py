"""Mel-frequency and perceptual linear prediction cepstra."""

import numpy as np
import python_speech_features
from numpy.typing import ArrayLike

from measureprop.features.framing import check_samples, iter_chunks, window_and_step

N_CEPSTRA = 13
N_BANDS = 23
PRE_EMPHASIS = 0.97
INT16_SCALE = 32768.0  # The reference implementations take samples in the range of int16.


def _fft_size(sample_rate: float) -> int:
    return 1 << (window_and_step(sample_rate)[0] - 1).bit_length()


def mfcc(samples: ArrayLike, sample_rate: int) -> np.ndarray:
    """Compute 13 MFCCs for each 25 ms Hamming window, every 10 ms. The first is the log energy.

    `samples` is one channel in [-1, 1]. Returns an array of shape (n_frames, 13).

    Examples
    --------
    >>> mfcc(np.sin(np.arange(16000) / 10), 16000).shape
    (98, 13)
    """
    samples = check_samples(samples, sample_rate)
    blocks = []
    for chunk in iter_chunks(len(samples), sample_rate):
        signal = samples[chunk].astype(float)
        before = samples[chunk.start - 1] if chunk.start else 0
        signal -= PRE_EMPHASIS * np.append(before, signal[:-1])
        options = {"nfft": _fft_size(sample_rate), "preemph": 0, "winfunc": np.hamming}
        blocks.append(python_speech_features.mfcc(signal * INT16_SCALE, sample_rate, **options))
    return np.concatenate(blocks)


def _loudness_filters(sample_rate: float) -> np.ndarray:
    """Return the mel filterbank with equal-loudness weights, in the shape (bins, bands)."""
    mel = 1127 * np.log1p(np.fft.rfftfreq(_fft_size(sample_rate), 1 / sample_rate) / 700)
    edges, spacing = np.linspace(1127 * np.log1p(20 / 700), mel[-1], N_BANDS + 2, retstep=True)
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

    `samples` is one channel in [-1, 1]. Returns an array of shape (n_frames, 13), with c0 first.

    Examples
    --------
    >>> plp(np.sin(np.arange(16000) / 10), 16000).shape
    (98, 13)
    """
    samples = check_samples(samples, sample_rate)
    window, step = window_and_step(sample_rate)
    filters = _loudness_filters(sample_rate)
    blocks = []
    for chunk in iter_chunks(len(samples), sample_rate):
        signal = samples[chunk].astype(float) * INT16_SCALE
        frames = np.lib.stride_tricks.sliding_window_view(signal, window)[::step]
        frames = frames - frames.mean(axis=1, keepdims=True)
        frames -= PRE_EMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])
        power = np.abs(np.fft.rfft(frames * np.hamming(window), _fft_size(sample_rate))) ** 2
        loudness = np.maximum(power @ filters, 1e-10) ** 0.33333
        lags = np.fft.irfft(np.pad(loudness, ((0, 0), (1, 1)), mode="edge"))[:, :N_CEPSTRA]
        blocks.append(_lags_to_cepstra(np.ascontiguousarray(lags.T)).T)
    lifter = 1 + 11 * np.sin(np.pi * np.arange(N_CEPSTRA) / 22)
    return np.concatenate(blocks) * lifter
