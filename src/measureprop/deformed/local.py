"""S3PCM in many dimensions: narrow bumps around k-means centres, in place of wide Gaussians.

There the farthest points are outliers, and all distances are so alike that no Gaussian of one
width can follow the graph.
"""

import numpy as np
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from measureprop.core.rows import Matrix, dense
from measureprop.deformed.basis import BLOCK_VALUES, EIGENVALUE_CUTOFF
from measureprop.graph.space import is_ordinary
from measureprop.runtime.threads import row_blocks
from measureprop.utils.warnings import filter_warnings

POINTS_PER_CENTRE = 40  # k-means is fitted on a sample of so many points for each centre.
LLOYD_STEPS = 6
N_NEAREST = 16  # Each point has weights on so many centres.
WIDTH_RANK = 3  # a point's bump falls to e^-2 between its nearest centre and this many further
BLOCK_POINTS = 8192
SMOOTHNESS = 4  # the power of the penalty


def _evenly_spaced(items: np.ndarray, count: int) -> np.ndarray:
    count = min(count, len(items))
    return items[np.arange(count) * len(items) // count]


def find_cluster_centres(points: Matrix, count: int) -> np.ndarray:
    """Run a few steps of k-means, from a start that doesn't depend on the order of the points."""
    norms = row_norms(points)
    ordinary = np.flatnonzero(is_ordinary(norms))
    along = points @ np.random.default_rng(0).normal(size=points.shape[1])
    sample = _evenly_spaced(ordinary[np.argsort(along[ordinary])], POINTS_PER_CENTRE * count)
    unit = norms[sample].max() or 1.0
    points = points[sample]
    points /= unit
    points = points.astype(np.float32)  # twice as quick, and in range at any scale
    start = dense(points[_evenly_spaced(np.arange(len(sample)), count)])
    clusters = KMeans(len(start), init=start, n_init=1, max_iter=LLOYD_STEPS, tol=0, copy_x=False)
    with filter_warnings("ignore", ConvergenceWarning):
        return clusters.fit(points).cluster_centers_.astype(float) * unit


def compute_memberships(points: Matrix, centres: np.ndarray) -> sp.csr_array:
    """Return each point's weights on its nearest centres, which sum to 1."""
    n_points, n_centres = points.shape[0], len(centres)
    k = min(N_NEAREST, n_centres)
    nearest = np.empty((n_points, k), np.int32)
    excess = np.empty((n_points, k))  # of half the squared distance, over the nearest centre's
    half_norms = row_norms(centres, squared=True) / 2
    for block in row_blocks(n_points, max(1, BLOCK_VALUES // n_centres)):
        costs = half_norms - safe_sparse_dot(points[block], centres.T, dense_output=True)
        nearest[block] = np.argpartition(costs, k - 1, axis=1)[:, :k]
        excess[block] = np.take_along_axis(costs, nearest[block], axis=1)
    excess -= excess.min(axis=1, keepdims=True)
    width = np.sort(excess, axis=1)[:, [min(WIDTH_RANK, k - 1)]]
    weights = np.exp(-2 * excess / np.where(width > 0, width, np.inf))
    weights /= weights.sum(axis=1, keepdims=True)
    parts = (weights.ravel(), nearest.ravel(), np.arange(n_points + 1) * k)
    return sp.csr_array(parts, (n_points, n_centres))


def compute_smooth_modes(
    bumps: sp.csr_array, penalty: sp.csr_array, deformation: float, blocks: list[np.ndarray]
) -> np.ndarray:
    """Return F such that the columns of `bumps @ F` are the graph's modes, the rough ones shrunk.

    The sums go by `blocks` of points, which stay in the processor's cache if they are compact.
    """
    gram, riemann = np.zeros((2, bumps.shape[1], bumps.shape[1]))
    for block in blocks:
        by_centre = bumps[block].T.tocsr()
        gram += (by_centre @ bumps[block]).toarray()
        riemann += (by_centre @ (penalty[block] @ bumps)).toarray()
    masses, axes = np.linalg.eigh(gram)
    kept = masses > EIGENVALUE_CUTOFF * masses.max()
    orthonormal = axes[:, kept] / np.sqrt(masses[kept])
    roughness, modes = np.linalg.eigh(orthonormal.T @ riemann @ orthonormal)
    roughness = np.maximum(roughness, 0)
    roughness /= roughness.mean() or 1.0
    return orthonormal @ modes / np.sqrt(1 + deformation * roughness**SMOOTHNESS)
