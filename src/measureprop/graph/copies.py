"""Merging identical rows into one point, so that they don't fill each other's neighbour lists."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from measureprop.core.rows import Matrix, Rows, blocks_of
from measureprop.graph.space import unit_rows
from measureprop.runtime.threads import compiled


class Copies(NamedTuple):
    """A grouping of rows into points, each of which stands for its identical rows."""

    first: np.ndarray  # the first row of each point
    of_row: np.ndarray  # each row's point

    @classmethod
    def from_first_rows(cls, first_of_row: np.ndarray) -> Self:
        """Build the grouping, given for each row the first row that is identical to it."""
        is_first = first_of_row == np.arange(len(first_of_row), dtype=np.int32)
        number = np.cumsum(is_first, dtype=np.int32) - 1
        return cls(np.flatnonzero(is_first).astype(np.int32), number[first_of_row])

    @property
    def n_repeated(self) -> int:
        """The number of rows that share their point with another."""
        counts = np.bincount(self.of_row)
        return int(counts[counts > 1].sum())

    def merged(self, values: Matrix) -> Matrix:
        """Combine the rows of each point: masks by OR, and non-zero distributions by their mean."""
        n_rows = len(self.of_row)
        if len(self.first) == n_rows:
            return values[self.first]
        shape = (len(self.first), n_rows)
        summing = sp.csr_array((np.ones(n_rows), (self.of_row, np.arange(n_rows))), shape)
        if values.dtype == bool:
            return summing @ values > 0
        sums = summing @ values
        means = sp.diags_array(1 / np.maximum(sums.sum(axis=1), 1e-300)) @ sums
        return sp.csr_array(means) if sp.issparse(means) else means


@compiled
def _hash_value(bits: np.uint64, column: int) -> np.uint64:
    """Hash a value and its column by MurmurHash3's finaliser."""
    mixed = bits ^ (np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15))
    mixed = (mixed ^ (mixed >> np.uint64(33))) * np.uint64(0xFF51AFD7ED558CCD)
    mixed = (mixed ^ (mixed >> np.uint64(33))) * np.uint64(0xC4CEB9FE1A85EC53)
    return mixed ^ (mixed >> np.uint64(33))


@compiled
def _hash_dense(bits: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(bits)):
        total = np.uint64(0)
        for column in range(bits.shape[1]):
            total += _hash_value(bits[row, column], column)
        hashes[row] = total


@compiled
def _hash_sparse(
    indptr: np.ndarray, columns: np.ndarray, bits: np.ndarray, hashes: np.ndarray
) -> None:
    for row in range(len(hashes)):
        total = np.uint64(0)
        for entry in range(indptr[row], indptr[row + 1]):
            total += _hash_value(bits[entry], columns[entry])
        hashes[row] = total


def _hash_rows(rows: Rows, by_direction: bool, columns: np.ndarray | None) -> np.ndarray:
    def normalise(block: Matrix) -> Matrix:
        block = (block if columns is None else block[:, columns]).astype(float)
        if by_direction:  # Round to float32, because scaling leaves noise in the last digits.
            block = unit_rows(block).astype(np.float32).astype(float)
        return block

    hashes = np.empty(rows.shape[0], np.uint64)
    if sp.issparse(rows):
        matrix = sp.csr_array(normalise(rows[:]))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        _hash_sparse(matrix.indptr, matrix.indices, matrix.data.view(np.uint64), hashes)
        return hashes
    for span, block in blocks_of(rows):
        values = np.ascontiguousarray(normalise(block))
        values += 0.0  # turns -0.0 into 0.0
        _hash_dense(values.view(np.uint64), hashes[span])
    return hashes


def find_copies(rows: Rows, *, by_direction: bool, columns: np.ndarray | None = None) -> Copies:
    """Group rows that agree in `columns` or, with `by_direction`, are multiples of one another.

    Rows are compared by a 64-bit hash. Among 100 million rows, a collision has probability 3e-4.
    """
    hashes = _hash_rows(rows, by_direction, columns)
    by_hash = np.argsort(hashes, kind="stable").astype(np.int32)
    hashes = hashes[by_hash]
    starts = np.append(True, hashes[1:] != hashes[:-1])
    first_of_row = np.empty(len(hashes), np.int32)
    first_of_row[by_hash] = by_hash[starts][np.cumsum(starts, dtype=np.int32) - 1]
    return Copies.from_first_rows(first_of_row)
