"""The coordinates that the approximate search reads: overlapping windows of one array.

A row of speech stacks consecutive frames. If every frame of a row is centred and scaled alike, the
row's coordinates are consecutive values of the scaled frames, times one factor for its length. So
each frame is stored once. Any other row is stored whole, as a window of one frame.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from measureprop.core.rows import (
    ContextRows,
    Index,
    LazyRows,
    Rows,
    Subset,
    as_context_rows,
    find_frame_width,
    find_utterances,
)
from measureprop.graph.csr import Allocate, read_only
from measureprop.graph.search.exact import Neighbors, shortlist_rows, stream_search
from measureprop.graph.space import Space
from measureprop.runtime.storage import Entry
from measureprop.runtime.threads import Team, row_blocks

MAX_COORDINATE = 1e15  # Coordinates are clipped to this, so that their squares fit in float32.
BLOCK_VALUES = 1 << 17  # the number of values that one thread embeds at a time
TILE_WIDTH = 32  # Kernels read this many values at once, and so may read past a row's end.


@dataclass(frozen=True)
class Coordinates(LazyRows):
    """Row i is `scales[i]` times the `n_columns` consecutive values from `frames[starts[i]]` on."""

    frames: np.ndarray
    starts: np.ndarray
    scales: np.ndarray
    n_columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts), self.n_columns

    @cached_property
    def _windows(self) -> np.ndarray:
        """A view of the `n_columns` values from each frame on."""
        return sliding_window_view(self.frames.reshape(-1), self.n_columns)[:: self.frames.shape[1]]

    def __getitem__(self, rows: Index) -> np.ndarray:
        if self.frames.shape[1] == self.n_columns:  # Whole rows need no scale, and so no copy.
            return self.frames[: len(self.starts)][rows]
        block = self._windows[self.starts[rows]]
        block *= self.scales[rows, None]
        return block

    def project(self, axes: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
        return self[rows] if axes is None else self[rows] @ axes

    def search_exactly(self, queries: np.ndarray, k: int, team: Team) -> Neighbors:
        """Find each query's `k` nearest rows."""
        if self.frames.shape[1] == self.n_columns or self.frames.dtype == np.float64:
            return stream_search(queries, self, None, k, team.size)
        rows = shortlist_rows(queries, self, k, team)
        found = stream_search(queries, Subset(self, rows), None, k, team.size)
        return found._replace(indices=rows[found.indices])

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        """Read the coordinates that `write` allocated in this entry."""
        arrays = entry.arrays
        return cls(arrays["frames"], arrays["starts"], arrays["scales"], entry.info["n_columns"])

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The frames, starts and scales, as kernels take them."""
        return tuple(map(read_only, (self.frames, self.starts, self.scales)))

    @classmethod
    def write(
        cls, rows: Rows, space: Space, unit: float, dtype: DTypeLike, allocate: Allocate, team: Team
    ) -> Self:
        """Compute the rows' coordinates in `space`, divided by `unit`."""
        n_rows, n_columns = rows.shape[0], space.embed(rows[:1]).shape[1]
        starts = allocate("starts", (n_rows,), np.int64)
        scales = allocate("scales", (n_rows,), dtype)
        frame_width, stacked = find_frame_width(rows), None
        if frame_space := space.for_frames(frame_width) if frame_width else None:
            stacked = as_context_rows(rows)
        starts[:] = _compute_starts(stacked) if stacked else np.arange(n_rows)
        width = frame_width if stacked else n_columns
        n_stacked = n_columns // width
        n_frames = int(starts[-1]) + n_stacked
        frames = allocate("frames", (n_frames + -(-TILE_WIDTH // width), width), dtype)

        def write_block(block: slice) -> None:
            own = starts[block] - starts[block.start]
            if stacked is None or frame_space is None:
                values = space.embed(rows[block])
            else:
                numbers = np.empty(own[-1] + n_stacked, np.int64)
                numbers[own[:, None] + np.arange(n_stacked)] = stacked.find_frames(block)
                values = replace(frame_space, unit_length=False).embed(stacked.frames[numbers])
            scales[block] = 1
            if stacked is not None and space.unit_length:
                squares = np.convolve(np.vecdot(values, values), np.ones(n_stacked), "valid")
                scales[block] = 1 / np.sqrt(squares[own]).clip(1 / MAX_COORDINATE)
            # Adjacent blocks share a few frames, for which both write the same values.
            written = frames[starts[block.start] :][: len(values)]
            np.clip(values / unit, -MAX_COORDINATE, MAX_COORDINATE, out=written)

        team.map(write_block, row_blocks(n_rows, max(BLOCK_VALUES // width, 64)))
        return cls(frames, starts, scales, n_columns)


def _compute_starts(rows: ContextRows) -> np.ndarray:
    """Return the position of each row's first frame in `Coordinates.frames`.

    The frames that a row has in common with the previous row are stored only once.
    """
    steps, n_stacked = np.diff(rows.centres), 2 * rows.context + 1
    is_apart = (steps <= 0) | (np.diff(find_utterances(rows.centres, rows.offsets)) != 0)
    return np.append(0, np.cumsum(np.where(is_apart, n_stacked, np.minimum(steps, n_stacked))))


def choose_unit(rows: Rows, space: Space) -> float:
    """Return a power of two that, as a divisor, keeps the coordinates in float32's range."""
    sample = space.embed(rows[np.arange(0, rows.shape[0], rows.shape[0] // 1000 + 1)])
    return 2.0 ** int(np.frexp(np.median(np.abs(sample).max(axis=1)))[1])
