"""Normalisation and principal components, from statistics gathered one recording at a time."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from sklearn.preprocessing import StandardScaler

LEAST_SPREAD = 1e-5  # below this a column is constant, as in digital silence


def _spread(scaler: StandardScaler) -> np.ndarray:
    return np.where(scaler.scale_ > LEAST_SPREAD, scaler.scale_, 1)


def standardised(frames: np.ndarray, scaler: StandardScaler) -> np.ndarray:
    """In float32, after centring in float64."""
    return ((frames - scaler.mean_) / _spread(scaler)).astype(np.float32)


def principal_components(recordings: Iterable[np.ndarray], n_components: int) -> np.ndarray:
    """A matrix for `project` that standardises and keeps the directions of most variance."""
    scaler = StandardScaler()
    products = np.zeros(())
    for frames in recordings:
        frames = frames.astype(float)
        scaler.partial_fit(frames)
        products = products + frames.T @ frames
    mean = scaler.mean_
    spread = _spread(scaler)
    covariance = products / scaler.n_samples_seen_ - np.outer(mean, mean)
    _, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    axes = axes[:, ::-1][:, :n_components]
    axes = axes * np.sign(axes.sum(axis=0)) / spread[:, None]
    return np.vstack([axes, -mean @ axes])


def project(frames: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """The last row of `projection` is an offset."""
    return frames @ projection[:-1] + projection[-1]
