"""t-SNE for about a thousand points. Dense products are faster there than scikit-learn's tree."""

import numpy as np
import scipy.sparse as sp

from measureprop.runtime.threads import limit_threads, row_blocks

N_NEIGHBORS = 30  # A point is attracted to this many others, in inverse proportion to their rank.
# Each phase has a number of steps, a factor on the attraction and a momentum.
PHASES = ((40, 4.0, 0.5), (110, 1.0, 0.8))
BLOCK_POINTS = 100  # The kernel between this many points and all others stays in the CPU cache.


def _link_neighbors(products: np.ndarray) -> sp.coo_array:
    """Return symmetric affinities that sum to 1, given the points' dot products."""
    keys = np.diag(products) / 2 - products
    np.fill_diagonal(keys, np.inf)
    n_points, k = len(keys), min(N_NEIGHBORS, max(1, len(keys) // 3))
    nearest = np.argsort(keys, axis=1)[:, :k].ravel()
    weights = np.tile(1 / np.arange(1, k + 1), n_points)
    ends = np.repeat(np.arange(n_points), k), nearest
    links = sp.coo_array((weights / (2 * weights.sum()), ends), keys.shape)
    return sp.coo_array(links + links.T)


def _compute_attraction(plane: np.ndarray, links: sp.coo_array) -> np.ndarray:
    x, y = (axis[links.col] - axis[links.row] for axis in plane.T)
    weights = links.data / (1 + x * x + y * y)
    return np.column_stack([np.bincount(links.row, weights * gap) for gap in (x, y)])


def _compute_repulsion(plane: np.ndarray) -> np.ndarray:
    squares, ones = (plane**2).sum(axis=1), np.ones(len(plane))
    # The product of a row of `left` and a row of `right` is 1 plus the points' squared distance.
    left = np.column_stack([-2 * plane, ones, squares + 1]).astype(np.float32)
    right = np.column_stack([plane, squares, ones]).astype(np.float32)
    sums = np.empty(right.shape)
    for block in row_blocks(len(plane), BLOCK_POINTS):
        kernel = left[block] @ right.T
        np.square(np.reciprocal(kernel, out=kernel), out=kernel)
        sums[block] = kernel @ right
    total = (left * sums).sum() - len(plane)  # of the unsquared kernel, over distinct points
    return (plane * sums[:, 3:] - sums[:, :2]) / total


def embed_by_tsne(points: np.ndarray) -> np.ndarray:
    """Return two coordinates for each of at least two points, which keep neighbours together."""
    points = points.astype(float) / (np.abs(points).max() or 1)
    centred = points - points.mean(axis=0)
    with limit_threads(1):
        products = centred @ centred.T
        links = _link_neighbors(products)
        # Two steps of power iteration give a start near the principal axes.
        plane = products @ (products @ np.random.default_rng(0).standard_normal((len(points), 2)))
        plane = np.linalg.qr(plane)[0] * len(plane) ** 0.5
        move = np.zeros(plane.shape)
        for n_steps, exaggeration, momentum in PHASES:
            for _ in range(n_steps):
                force = exaggeration * _compute_attraction(plane, links) + _compute_repulsion(plane)
                move = momentum * move + len(plane) / exaggeration * force
                plane += move
    return plane
