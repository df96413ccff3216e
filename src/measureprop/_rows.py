"""Feature rows that are read a block at a time: arrays, sparse matrices, or frames stacked on reading."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop._threads import row_blocks

Rows = Any  # has `shape`, and gives a matrix for a slice or an index array
BLOCK_VALUES = 1 << 22


class LazyRows(ABC):
    """Rows that were checked when they were made, and that may be too many to hold at once."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def __getitem__(self, rows: Any) -> np.ndarray: ...


@dataclass
class ContextRows(LazyRows):
    """Each row is a frame beside its neighbours in time. An utterance's first and last frames repeat."""

    frames: np.ndarray  # (frames, coefficients)
    offsets: np.ndarray  # where each utterance starts, and the end
    centres: np.ndarray  # the frame of each row
    context: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.centres), self.frames.shape[1] * (2 * self.context + 1)

    def __getitem__(self, rows: Any) -> np.ndarray:
        centres = self.centres[rows]
        utterance = np.searchsorted(self.offsets, centres, side="right")[:, None]
        window = centres[:, None] + np.arange(-self.context, self.context + 1)
        window = np.clip(window, self.offsets[utterance - 1], self.offsets[utterance] - 1)
        return self.frames[window].reshape(len(centres), self.shape[1])


@dataclass
class Subset(LazyRows):
    rows: Rows
    members: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.members), self.rows.shape[1]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.rows[self.members[rows]]


def in_source_order(sources: np.ndarray, window: int) -> Iterator[np.ndarray]:
    """Places in `sources`, a window at a time, sorted by what they point to.

    Reading a file beyond memory at random costs a disk access a row. This way it costs a pass a window.
    """
    for block in row_blocks(len(sources), window):
        yield block.start + np.argsort(sources[block])


@dataclass
class ReadAhead:
    """Serves consecutive slices from a window of rows, which `read` fetches from the places `sources` in a file."""

    read: Callable[[np.ndarray], np.ndarray]
    sources: np.ndarray
    window: int
    _start: int = 0
    _held: np.ndarray | None = None

    def __call__(self, rows: slice) -> np.ndarray:
        if self._held is None or not self._start <= rows.start <= rows.stop <= self._start + len(
            self._held
        ):
            self._start, self._held = rows.start, None
            places = np.argsort(self.sources[rows.start : max(rows.stop, rows.start + self.window)])
            like = self.read(np.zeros(1, int))
            self._held = np.empty((len(places), like.shape[1]), like.dtype)
            for block in row_blocks(len(places), 16384):
                self._held[places[block]] = self.read(rows.start + places[block])
        return self._held[rows.start - self._start : rows.stop - self._start].copy()


def dense(block: Any) -> np.ndarray:
    return block.toarray() if sp.issparse(block) else block


def blocks_of(rows: Rows) -> Iterator[tuple[slice, Any]]:
    for block in row_blocks(rows.shape[0], max(1, BLOCK_VALUES // rows.shape[1])):
        yield block, rows[block]
