"""Feature rows that are read a block at a time: arrays, sparse matrices, or frames stacked on reading."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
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


def dense(block: Any) -> np.ndarray:
    return block.toarray() if sp.issparse(block) else block


def blocks_of(rows: Rows) -> Iterator[tuple[slice, Any]]:
    for block in row_blocks(rows.shape[0], max(1, BLOCK_VALUES // rows.shape[1])):
        yield block, rows[block]
