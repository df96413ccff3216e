"""How a (nodes, classes) array is laid out for the kernels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from measureprop.runtime.simd import INT16_RANGE, VECTOR_WIDTH, aligned_zeros

BLOCK_ROWS = 16384  # NumPy converts this many rows at a time, which bounds its temporary arrays.
BLOCK_VALUES = 1 << 18  # With many classes a block has this many numbers, and stays in the cache.
MAX_TILE_WIDTH = 64  # A tile of up to this many lanes stays in vector registers.
SCRATCH_ROWS = 3
SCALE_LANES = 2  # An int16 tile ends with its float32 scale, which takes two lanes.


@dataclass(frozen=True)
class Layout:
    """Each row is cut into `tiles` tiles of `width` SIMD lanes, with one class in each lane.

    The padding lanes repeat class 0, so a row's maximum and minimum need no mask.
    """

    n_classes: int
    storage: str

    @cached_property
    def tiles(self) -> int:
        return -(-self.n_classes // MAX_TILE_WIDTH)

    @cached_property
    def width(self) -> int:
        if self.n_classes <= 4:
            return 2 if self.n_classes <= 2 else 4
        return VECTOR_WIDTH * -(-self.n_classes // (VECTOR_WIDTH * self.tiles))

    @cached_property
    def arithmetic(self) -> np.dtype:
        return np.dtype(np.float64 if self.storage == "float64" else np.float32)

    @cached_property
    def tile_type(self) -> tuple[np.floating, ...]:
        """A value whose type tells a kernel the width and the precision."""
        return (self.arithmetic.type(0),) * self.width

    @property
    def resolution(self) -> float:
        """The spacing of stored numbers near 1."""
        return 2.0**-14 if self.storage == "int16" else float(np.finfo(self.arithmetic).eps)

    @property
    def tiny(self) -> float:
        """The underflow threshold: a smaller row's rounding errors would be subnormal numbers."""
        return 1e-290 if self.storage == "float64" else 1e-30

    @property
    def max_log(self) -> float:
        """The bound on the magnitude of a logarithm, so that exp can't overflow."""
        return 600.0 if self.storage == "float64" else 60.0

    @property
    def row_bytes(self) -> int:
        return int(np.prod(self.shape(1))) * np.dtype(self.storage).itemsize

    @property
    def block_rows(self) -> int:
        return min(BLOCK_VALUES // self.n_classes + 1, BLOCK_ROWS)

    def shape(self, n_rows: int) -> tuple[int, int, int]:
        if self.storage == "int16":
            return n_rows, self.tiles, self.width + SCALE_LANES
        return n_rows, self.tiles, self.width

    def allocate_scratch(self) -> np.ndarray:
        """Allocate the working rows of one thread. Kernels must not expect zeros in them."""
        return aligned_zeros((SCRATCH_ROWS, self.tiles, self.width), self.arithmetic)

    def pad(self, values: np.ndarray, fill: float | None = None) -> np.ndarray:
        """Convert (rows, classes) to tiles of the arithmetic's type, padded with any `fill`."""
        tiled = np.empty((len(values), self.tiles * self.width), self.arithmetic)
        tiled[:, : self.n_classes] = values
        tiled[:, self.n_classes :] = values[:, :1] if fill is None else fill
        return tiled.reshape(len(values), self.tiles, self.width)

    def pack(self, values: np.ndarray) -> np.ndarray:
        """Convert (rows, classes) to the stored form."""
        tiled = self.pad(values)
        if self.storage != "int16":
            return tiled
        unit = np.maximum(np.abs(tiled).max(axis=2, keepdims=True) / INT16_RANGE, np.float32(1e-37))
        return np.concatenate([np.rint(tiled / unit).astype(np.int16), unit.view(np.int16)], axis=2)

    def bound_norms(self, rows: np.ndarray) -> np.ndarray:
        """Return a lower bound on each stored row's largest magnitude, from one of its numbers."""
        if self.storage == "int16":
            return rows[:, 0, -SCALE_LANES:].view(np.float32)[:, 0]
        return np.abs(rows[:, 0, 0])

    def unpack(self, rows: np.ndarray) -> np.ndarray:
        """Convert stored rows to (rows, classes)."""
        if self.storage == "int16":
            unit = np.ascontiguousarray(rows[:, :, -SCALE_LANES:]).view(np.float32)
            rows = rows[:, :, :-SCALE_LANES] * unit
        return rows.reshape(len(rows), self.tiles * self.width)[:, : self.n_classes]


def convert_storage(rows: np.ndarray, n_classes: int, storage: str) -> np.ndarray:
    """Convert stored rows to another storage type."""
    if rows.dtype == storage:
        return rows
    return Layout(n_classes, storage).pack(Layout(n_classes, rows.dtype.name).unpack(rows))
