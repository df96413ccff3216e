"""How a (nodes, classes) array is laid out for the kernels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from measureprop.runtime.lanes import INT16_RANGE, VECTOR_WIDTH, aligned_zeros

BLOCK_ROWS = 16384
WIDEST_TILE = 64
SCRATCH_ROWS = 3
SCALE_LANES = 2  # an int16 tile ends in its float32 scale


@dataclass(frozen=True)
class Layout:
    """Rows are cut into equal tiles. Spare lanes copy class 0, so a row's extremes need no mask."""

    n_classes: int
    storage: str

    @cached_property
    def tiles(self) -> int:
        return -(-self.n_classes // WIDEST_TILE)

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
        """The least change of a stored number near 1."""
        return 2.0**-14 if self.storage == "int16" else float(np.finfo(self.arithmetic).eps)

    @property
    def tiny(self) -> float:
        """The magnitude under which a row is about to lose its digits to underflow."""
        return 1e-290 if self.storage == "float64" else 1e-30

    @property
    def log_limit(self) -> float:
        """The bound on the magnitude of a logarithm, so that exp can't overflow."""
        return 600.0 if self.storage == "float64" else 60.0

    @property
    def row_bytes(self) -> int:
        return int(np.prod(self.shape(1))) * np.dtype(self.storage).itemsize

    def shape(self, n_rows: int) -> tuple[int, int, int]:
        if self.storage == "int16":
            return n_rows, self.tiles, self.width + SCALE_LANES
        return n_rows, self.tiles, self.width

    def scratch(self) -> np.ndarray:
        """Allocate the working rows for one call of a kernel."""
        return aligned_zeros((SCRATCH_ROWS, self.tiles, self.width), self.arithmetic)

    def padded(self, values: np.ndarray, spare: float | None = None) -> np.ndarray:
        """Convert (rows, classes) to tiles in the precision of the arithmetic."""
        tiled = np.empty((len(values), self.tiles * self.width), self.arithmetic)
        tiled[:, : self.n_classes] = values
        tiled[:, self.n_classes :] = values[:, :1] if spare is None else spare
        return tiled.reshape(len(values), self.tiles, self.width)

    def packed(self, values: np.ndarray) -> np.ndarray:
        """Convert (rows, classes) to the stored form."""
        tiled = self.padded(values)
        if self.storage != "int16":
            return tiled
        unit = np.maximum(np.abs(tiled).max(axis=2, keepdims=True) / INT16_RANGE, np.float32(1e-37))
        return np.concatenate([np.rint(tiled / unit).astype(np.int16), unit.view(np.int16)], axis=2)

    def unpacked(self, rows: np.ndarray) -> np.ndarray:
        """Convert stored rows to (rows, classes)."""
        if self.storage == "int16":
            unit = np.ascontiguousarray(rows[:, :, -SCALE_LANES:]).view(np.float32)
            rows = rows[:, :, :-SCALE_LANES] * unit
        return self.as_classes(rows)

    def as_classes(self, rows: np.ndarray) -> np.ndarray:
        """Undo `padded`."""
        return rows.reshape(len(rows), self.tiles * self.width)[:, : self.n_classes]


def convert_storage(rows: np.ndarray, n_classes: int, storage: str) -> np.ndarray:
    """Convert stored rows to another storage."""
    if rows.dtype == storage:
        return rows
    return Layout(n_classes, storage).packed(Layout(n_classes, rows.dtype.name).unpacked(rows))
