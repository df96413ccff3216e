"""S3PCM's local basis: narrow bump functions around k-means centres, in place of Gaussians.

In many dimensions the farthest points are outliers, and all distances are so similar that no
Gaussian of one width can follow the graph.
"""

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from measureprop.core.rows import Matrix, to_dense
from measureprop.deformed.basis import BLOCK_VALUES, orthonormalise
from measureprop.graph.space import is_inlier
from measureprop.runtime.threads import row_blocks
from measureprop.utils.warnings import filter_warnings

# These bound the cost of k-means: its sample of points, and its iterations.
POINTS_PER_CENTRE = 40
LLOYD_STEPS = 6
N_NEAREST = 16  # Each point has weights on this many centres, which bounds the basis's density.
WIDTH_RANK = 3  # A point's fourth nearest centre, of this rank, gets e^-2 of the nearest's weight.
BLOCK_POINTS = 8192  # A block of this many points stays in the processor's cache.
SMOOTHNESS = 4  # Each mode is penalised by its eigenvalue to this power.


def _take_evenly(items: np.ndarray, count: int) -> np.ndarray:
    count = min(count, len(items))
    return items[np.arange(count) * len(items) // count]


def find_cluster_centres(points: Matrix, count: int) -> np.ndarray:
    """Run a few steps of k-means, from a start that doesn't depend on the order of the points."""
    norms = row_norms(points)
    ordinary = np.flatnonzero(is_inlier(norms))
    projection = points @ np.random.default_rng(0).normal(size=points.shape[1])
    sample = _take_evenly(ordinary[np.argsort(projection[ordinary])], POINTS_PER_CENTRE * count)
    unit = norms[sample].max() or 1.0
    points = points[sample]
    points /= unit
    points = points.astype(np.float32)  # This is twice as fast, and `unit` keeps it in range.
    start = to_dense(points[_take_evenly(np.arange(len(sample)), count)])
    clusters = sklearn.cluster.KMeans(
        len(start), init=start, n_init=1, max_iter=LLOYD_STEPS, tol=0, copy_x=False
    )
    with filter_warnings("ignore", ConvergenceWarning):
        return clusters.fit(points).cluster_centers_.astype(float) * unit


def compute_memberships(points: Matrix, centres: np.ndarray) -> sp.csr_array:
    """Return each point's weights on its nearest centres, which sum to 1."""
    n_points, n_centres = points.shape[0], len(centres)
    k = min(N_NEAREST, n_centres)
    nearest = np.empty((n_points, k), np.int32)
    excess = np.empty((n_points, k))  # half the squared distance, minus that of the nearest centre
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
    """Return F such that the columns of `bumps @ F` are the penalty's eigenfunctions (modes).

    Each mode is scaled down according to its eigenvalue. The sums are taken over `blocks` of
    points, which stay in the processor's cache if they are compact in the graph.
    """
    gram, riemann = np.zeros((2, bumps.shape[1], bumps.shape[1]))
    for block in blocks:
        by_centre = bumps[block].T.tocsr()
        gram += (by_centre @ bumps[block]).toarray()
        riemann += (by_centre @ (penalty[block] @ bumps)).toarray()
    orthonormal = orthonormalise(gram)
    eigenvalues, modes = np.linalg.eigh(orthonormal.T @ riemann @ orthonormal)
    eigenvalues = np.maximum(eigenvalues, 0)
    eigenvalues /= eigenvalues.mean() or 1.0
    return orthonormal @ modes / np.sqrt(1 + deformation * eigenvalues**SMOOTHNESS)
