"""The Gaussian kernel, the graph penalty, and the exact deformed kernel of BNSM."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse import csgraph
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from measureprop.core.rows import Matrix
from measureprop.graph.search.exact import squared_distance
from measureprop.graph.space import is_inlier
from measureprop.runtime.threads import compiled, row_blocks

MIN_EXPONENT = -200  # This keeps products of kernel values from being subnormal, which is slow.
BLOCK_PAIRS = 65536  # This bounds the number of sparse differences that are held at once.


def gaussian(left: Matrix, right: Matrix, sigma: float) -> np.ndarray:
    """Compute the kernel between each row of `left` and each of `right`."""
    exponents = safe_sparse_dot(left, right.T, dense_output=True)
    exponents -= row_norms(left, squared=True)[:, None] / 2
    exponents -= row_norms(right, squared=True) / 2
    exponents /= sigma**2
    np.clip(exponents, MIN_EXPONENT, 0, out=exponents)
    return np.exp(exponents, out=exponents)


def compute_total_std(points: Matrix) -> float:
    """Return the square root of the summed feature variances, leaving out extreme outliers."""
    ordinary = is_inlier(row_norms(points))
    if not ordinary.all():
        points = points[ordinary]
    mean = np.asarray(points.mean(axis=0)).ravel()
    return float(np.sqrt(max(row_norms(points, squared=True).mean() - mean @ mean, 0))) or 1.0


def laplacian(weights: sp.csr_array, *, normalized: bool = False, power: int = 1) -> sp.csr_array:
    """Return the graph's Laplacian, raised to this power."""
    single = sp.csr_array(csgraph.laplacian(weights.astype(float), normed=normalized))
    return sp.csr_array(sp.linalg.matrix_power(single, power))


@compiled
def _compute_squared_distances(
    points: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    pairs = range(len(rows))
    return np.array([squared_distance(points[rows[i]], points[columns[i]]) for i in pairs])


def compute_penalty_trace(penalty: sp.csr_array, points: Matrix, sigma: float) -> float:
    """Compute trace(penalty K) without forming K."""
    upper = sp.triu(penalty, 1, format="coo")
    if sp.issparse(points):
        pairs = row_blocks(upper.nnz, BLOCK_PAIRS)
        differences = (points[upper.row[block]] - points[upper.col[block]] for block in pairs)
        squares = np.concatenate([[], *(row_norms(rows, squared=True) for rows in differences)])
    else:
        squares = _compute_squared_distances(points, upper.row, upper.col)
    return float(penalty.sum() + 2 * upper.data @ np.expm1(-squares / (2 * sigma**2)))


class DeformedKernel:
    """k(x, z) - k_x' (I + M K)^-1 M k_z, for the penalty matrix M over the training points."""

    def __init__(self, points: Matrix, penalty: sp.csr_array, sigma: float) -> None:
        self.gram = gaussian(points, points, sigma)
        system = penalty @ self.gram
        system[np.diag_indices_from(system)] += 1
        # The transpose, I + K M, is in LAPACK's order and so is factored in place.
        self._factors = lu_factor(system.T, overwrite_a=True, check_finite=False)

    def training_gram(self, rows: np.ndarray) -> np.ndarray:
        """Compute the deformed kernel among some training points, avoiding cancellation."""
        gram = lu_solve(self._factors, self.gram[:, rows], check_finite=False)[rows]
        return (gram + gram.T) / 2

    def expansion(self, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Convert weights on deformed kernels at `rows` to weights on Gaussians at all points."""
        padded = np.zeros((len(self.gram), coefficients.shape[1]))
        padded[rows] = coefficients
        return lu_solve(self._factors, padded, trans=1, check_finite=False)
