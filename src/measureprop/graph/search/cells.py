"""A rough neighbour search, which compares each point with those of the nearest k-means cells."""

import numpy as np
import scipy.sparse as sp

from measureprop.graph.search.exact import Neighbors, keep_nearest, shortlist
from measureprop.runtime.threads import Team, row_blocks

CELLS_PER_ROOT = 2.0  # There are this many cells, times the square root of the number of points.
SAMPLE_PER_CELL = 24
N_ROUNDS = 3
N_PROBES = 8
BLOCK_ROWS = 32768  # not tied to the threads, so that the lists don't depend on them
MOST_PRODUCTS = 1 << 18  # So many inner products stay in the processor's cache.


def _half_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points) / 2


def _nearest_cells(points: np.ndarray, centres: np.ndarray, n: int, team: Team) -> np.ndarray:
    norms = _half_norms(centres)
    blocks = row_blocks(len(points), 512)
    found = team.map(lambda rows: shortlist(points[rows], centres, norms, n).indices, blocks)
    return np.vstack(found)


def _centres(points: np.ndarray, rng: np.random.Generator, team: Team) -> np.ndarray:
    """Find the cells' centres by a few rounds of k-means on a sample."""
    n_cells = int(CELLS_PER_ROOT * len(points) ** 0.5)
    sample = points[rng.permutation(len(points))[: SAMPLE_PER_CELL * n_cells]]
    centres = sample[:n_cells]
    for _ in range(N_ROUNDS):
        nearest = _nearest_cells(sample, centres, 1, team)
        _, cell, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
        cell = cell.ravel()
        averaging = sp.csr_array((1 / sizes[cell], (cell, np.arange(len(sample)))))
        centres = (averaging @ sample).astype(points.dtype)
    return centres


def _by_cell(cells: np.ndarray, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort the rows of `cells` by the cells that they name, and return where each cell starts."""
    order = np.argsort(cells.astype(np.min_scalar_type(n_cells)), axis=None, kind="stable")
    sizes = np.bincount(cells.ravel(), minlength=n_cells)
    return order // cells.shape[1], np.append(0, np.cumsum(sizes))


def cell_search(points: np.ndarray, k: int, rng: np.random.Generator, team: Team) -> np.ndarray:
    """Guess each float32 point's `k` nearest, with -1 where its cells hold too few."""
    centres = _centres(points, rng, team)
    probes = _nearest_cells(points, centres, min(N_PROBES, len(centres)), team)
    members, starts = _by_cell(probes[:, :1], len(centres))
    in_order = points[members]
    half_norms = _half_norms(in_order)
    row_at = np.append(members, -1).astype(np.int32)
    guesses = np.empty((len(points), k), np.int32)

    def search(block: slice) -> None:
        """In the order of the cells, a block's points ask for the same few."""
        own = Neighbors.none_yet(block.stop - block.start, k, points.dtype)
        cells = probes[members[block]]
        # Its own cell first, so that less of the rest gets into a point's list.
        for some_cells in cells[:, :1], cells[:, 1:]:
            askers, bounds = _by_cell(some_cells, len(centres))
            for cell in np.flatnonzero(np.diff(bounds) * np.diff(starts)):
                targets = slice(starts[cell], starts[cell + 1])
                step = MOST_PRODUCTS // (targets.stop - targets.start) + 1
                for first in range(bounds[cell], bounds[cell + 1], step):
                    rows = askers[first : min(first + step, bounds[cell + 1])]
                    products = in_order[block].take(rows, axis=0) @ in_order[targets].T
                    keep_nearest(products, half_norms[targets], targets.start, rows, own)
        guesses[members[block]] = row_at[own.indices]

    team.map(search, row_blocks(len(points), BLOCK_ROWS))
    return guesses
