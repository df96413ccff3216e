"""Feature rows that are read a block at a time: arrays, sparse matrices, or stacked frames."""

import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from measureprop.runtime.storage import digest
from measureprop.runtime.threads import row_blocks
from measureprop.utils.checks import InputError

Index: TypeAlias = slice | np.ndarray
Matrix: TypeAlias = np.ndarray | sp.csr_array
ALL_ROWS = slice(None)
BLOCK_VALUES = 1 << 22  # the default number of values in a block of rows


class Rows(Protocol):
    """A `Matrix` or `LazyRows`: anything that can be indexed by a slice or by row numbers."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Matrix: ...


MatrixLike: TypeAlias = ArrayLike | Rows  # what users pass, before it is checked


class LazyRows(Rows):
    """Rows that are already validated, and are computed or read only when they are indexed."""


def find_utterances(frames: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the number of each frame's utterance, given where the utterances start."""
    return np.searchsorted(offsets, frames, side="right") - 1


@dataclass
class ContextRows(LazyRows):
    """Frames stacked with `context` frames on each side. Utterances are padded by repetition."""

    frames: np.ndarray  # (frames, coefficients)
    offsets: np.ndarray  # where each utterance starts, and the end
    centres: np.ndarray  # the frame of each row
    context: int
    speakers: np.ndarray | None = None  # each utterance's speaker, numbered from 0
    window: np.ndarray | None = None  # the frames' distances from the centre, in place of `context`

    @property
    def _distances(self) -> np.ndarray:
        return np.arange(-self.context, self.context + 1) if self.window is None else self.window

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.centres), self.frames.shape[1] * len(self._distances)

    def find_frames(self, rows: Index) -> np.ndarray:
        """Return the numbers of the frames that each of these rows stacks."""
        centres = self.centres[rows]
        utterance = find_utterances(centres, self.offsets)[:, None]
        frames = centres[:, None] + self._distances
        return np.clip(frames, self.offsets[utterance], self.offsets[utterance + 1] - 1)

    def __getitem__(self, rows: Index) -> np.ndarray:
        return self.frames.take(self.find_frames(rows), axis=0).reshape(-1, self.shape[1])


@dataclass
class Subset(LazyRows):
    """A selection of rows, which are read only when they are asked for."""

    rows: Rows
    members: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.members), self.rows.shape[1]

    def __getitem__(self, rows: Index) -> Matrix:
        return self.rows[self.members[rows]]


def as_context_rows(rows: Rows) -> ContextRows | None:
    """Return the rows as stacks of consecutive frames, or None if they aren't such stacks."""
    if isinstance(rows, Subset):
        whole = as_context_rows(rows.rows)
        return whole and replace(whole, centres=whole.centres[rows.members])
    return rows if isinstance(rows, ContextRows) and rows.window is None else None


def find_frame_width(rows: Rows) -> int:
    """Return the number of values in a frame, or 0 if the rows don't stack consecutive frames."""
    while isinstance(rows, Subset):
        rows = rows.rows
    stacked = as_context_rows(rows)
    return stacked.frames.shape[1] if stacked and stacked.context else 0


def select_rows(rows: Rows, members: np.ndarray) -> Rows:
    """Select the ascending rows `members`, without a copy unless they are sparse."""
    if len(members) == rows.shape[0]:
        return rows
    return rows[members] if sp.issparse(rows) else Subset(rows, members)


def check_well_formed(matrix: Any, name: str) -> None:
    """Refuse bad sparse indices and masked values, which SciPy and NumPy would use unchecked."""
    if np.ma.is_masked(matrix):
        raise InputError(f"{name} has masked values. Fill them, or drop their rows.")
    if not sp.issparse(matrix) or matrix.ndim != 2:
        return
    indices = []
    if matrix.format in ("csr", "csc", "bsr"):
        n_lines, width = matrix.shape[::-1] if matrix.format == "csc" else matrix.shape
        if matrix.format == "bsr":
            n_lines //= matrix.blocksize[0]
            width //= matrix.blocksize[1]
        offsets = matrix.indptr
        n_stored = min(len(matrix.indices), len(matrix.data))
        is_ordered = len(offsets) == n_lines + 1 and (offsets[1:] >= offsets[:-1]).all()
        if not is_ordered or offsets[0] != 0 or offsets[-1] > n_stored:
            raise InputError(f"{name} is a damaged sparse matrix: its indptr is out of order.")
        indices = [(matrix.indices[: offsets[-1]], width)]
    elif matrix.format == "coo":
        indices = list(zip(matrix.coords, matrix.shape, strict=True))
    for values, limit in indices:
        if len(values) and not 0 <= values.min() <= values.max() < limit:
            raise InputError(f"{name} is a damaged sparse matrix: an index is out of range.")


def to_row_numbers(rows: Index, n_rows: int) -> np.ndarray:
    """Convert a slice, a mask or a list to an array of row numbers."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(n_rows))
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)


def sample_rows(n_rows: int, max_rows: int) -> np.ndarray:
    """Return the sorted numbers of at most `max_rows` random rows. Every call draws the same."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(max_rows, n_rows), replace=False))


def sample_evenly(n_rows: int, max_rows: int) -> np.ndarray:
    """Return the numbers of at most `max_rows` evenly spaced rows."""
    return np.arange(0, n_rows, -(-n_rows // max_rows))


def to_dense(block: Any) -> np.ndarray:
    return block.toarray() if sp.issparse(block) else block


def iter_blocks(rows: Rows, n_values: int = BLOCK_VALUES) -> Iterator[tuple[slice, Matrix]]:
    """Yield each block's slice and its values."""
    for block in row_blocks(rows.shape[0], max(1, n_values // rows.shape[1])):
        yield block, rows[block]


def values_per_row(rows: Any) -> int:
    """Return the mean number of stored values in a row, for estimates of memory."""
    if sp.issparse(rows):
        return rows.nnz // rows.shape[0] + 1
    return rows.shape[1]


def check_finite(X: Matrix) -> None:
    """Raise at the first value that is NaN or infinite, and name its row and column."""
    values = np.asarray(X.data) if sp.issparse(X) else X
    if values.dtype.kind != "f" or not values.size:
        return
    if not np.isfinite([values.min(), values.max()]).all():
        entries = sp.coo_array(X)
        first = np.flatnonzero(~np.isfinite(entries.data))[0]
        raise InputError(
            f"X contains NaN or infinity, first at row {entries.row[first]}, "
            f"column {entries.col[first]}. Impute or drop such values."
        )


def hash_rows(rows: Any) -> str:
    """Return a cache key for the content of rows."""
    if sp.issparse(rows):
        return digest(rows.indptr, rows.indices, rows.data)
    if isinstance(rows, np.ndarray) and (rows.flags.c_contiguous or rows.size <= BLOCK_VALUES):
        return digest(rows)
    blocks = (block for _, block in iter_blocks(rows))
    return digest([hash_rows(b) if sp.issparse(b) else digest(b) for b in blocks])


def iter_sorted_windows(sources: np.ndarray, window: int) -> Iterator[np.ndarray]:
    """Yield indices into `sources` a window at a time, each sorted by the values of `sources`.

    Reading a file larger than memory at random costs a disk access for each row. In this order it
    costs one pass over the file for each window.
    """
    for block in row_blocks(len(sources), window):
        yield block.start + np.argsort(sources[block])


class ReadAhead:
    """Serves consecutive slices of rows, where row i lies at the position `sources[i]` of a file.

    It reads `window` rows at a time, in the file's order.
    """

    def __init__(self, sources: np.ndarray, window: int) -> None:
        self._sources = sources
        self._window = window
        self._start = 0
        self._buffer = np.zeros((0, 0))

    def get(self, rows: slice, read: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return a slice of rows. On a miss, `read(row_numbers)` refills the buffer."""
        start, stop, _ = rows.indices(len(self._sources))
        is_hit = self._start <= start <= stop <= self._start + len(self._buffer)
        if not is_hit or not self._buffer.size:
            positions = np.argsort(self._sources[start : max(stop, start + self._window)])
            self._start = start
            self._buffer = read(np.zeros(1, int))  # frees the buffer, and gives the width and dtype
            self._buffer = np.empty((len(positions), self._buffer.shape[1]), self._buffer.dtype)
            for block in row_blocks(len(positions), 16384):
                self._buffer[positions[block]] = read(start + positions[block])
        return self._buffer[start - self._start : stop - self._start].copy()


def check_rows(X: MatrixLike) -> Matrix:
    """Convert X to an array or a sparse matrix of finite numbers, or raise."""
    check_well_formed(X, "X")
    try:
        rows = check_array(X, accept_sparse="csr", ensure_all_finite=False)
    except (ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"X must be numbers of the shape (rows, features): {cause}") from error
    if sp.issparse(rows):
        rows = sp.csr_array(rows)
    check_finite(rows)
    return rows


def snapshot_rows(rows: Rows) -> Rows:
    """Copy a matrix that its owner could change. Memory-mapped and lazy rows are not copied."""
    if sp.issparse(rows):
        return sp.csr_array(rows, copy=True)
    owner: object = rows
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    is_mapped = isinstance(owner, np.memmap | mmap.mmap)
    return rows.copy() if isinstance(rows, np.ndarray) and not is_mapped else rows


@dataclass
class RawRows(LazyRows):
    """A data frame or an array of texts, which only the user's own pipeline can interpret."""

    values: Any

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), 1

    def __getitem__(self, rows: Index) -> Any:
        return getattr(self.values, "iloc", self.values)[rows]
