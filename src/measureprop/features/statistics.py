"""Normalisation and principal components, from statistics gathered one recording at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Moments:
    count: int = 0
    total: Any = 0.0
    squares: Any = 0.0

    def add(self, frames: np.ndarray) -> None:
        self.count += len(frames)
        self.total = self.total + frames.sum(axis=0, dtype=float)
        self.squares = self.squares + np.einsum("ij,ij->j", frames, frames, dtype=float)

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.count

    @property
    def spread(self) -> np.ndarray:
        """1 for a constant column, as in digital silence."""
        spread = np.sqrt(np.maximum(self.squares / self.count - self.mean**2, 0))
        return np.where(spread > 1e-5, spread, 1)

    def standardised(self, frames: np.ndarray) -> np.ndarray:
        return ((frames - self.mean) / self.spread).astype(np.float32)


def principal_components(recordings: Iterable[np.ndarray], n_components: int) -> np.ndarray:
    """A matrix for `project` that standardises the columns and keeps the directions of most variance."""
    moments = Moments()
    products: Any = 0.0
    for frames in recordings:
        moments.add(frames)
        products = products + frames.T.astype(float) @ frames
    covariance = products / moments.count - np.outer(moments.mean, moments.mean)
    axes = np.linalg.eigh(covariance / np.outer(moments.spread, moments.spread))[1][:, ::-1][
        :, :n_components
    ]
    axes = axes * np.sign(axes.sum(axis=0)) / moments.spread[:, None]
    return np.vstack([axes, -moments.mean @ axes])


def project(frames: np.ndarray, projection: np.ndarray) -> np.ndarray:
    return frames @ projection[:-1] + projection[-1]
