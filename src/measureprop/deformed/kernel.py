"""The Gaussian kernel, the graph penalty that deforms it, and the exact deformed kernel (BNSM)."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lu_factor, lu_solve
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from measureprop._threads import compiled, row_blocks
from measureprop.graph.search.exact import squared_distance


def gaussian(left: Any, right: Any, sigma: float) -> np.ndarray:
    exponents = safe_sparse_dot(left, right.T, dense_output=True)
    exponents -= row_norms(left, squared=True)[:, None] / 2
    exponents -= row_norms(right, squared=True) / 2
    exponents /= sigma**2
    return np.exp(
        np.clip(exponents, -200, 0, out=exponents), out=exponents
    )  # the floor avoids slow denormals


def total_spread(points: Any) -> float:
    """The square root of the summed feature variances."""
    mean = np.asarray(points.mean(axis=0)).ravel()
    return float(np.sqrt(max(row_norms(points, squared=True).mean() - mean @ mean, 0))) or 1.0


def laplacian(weights: sp.csr_array, *, normalized: bool = False, power: int = 1) -> sp.csr_array:
    degree = weights.sum(axis=1, dtype=float)
    single = sp.diags_array(degree) - weights.astype(float)
    if normalized:
        scale = sp.diags_array(
            np.divide(1, np.sqrt(degree), out=np.zeros_like(degree), where=degree > 0)
        )
        single = scale @ single @ scale
    return sp.csr_array(sp.linalg.matrix_power(sp.csr_array(single), power))


@compiled
def _dense_pair_distances(points: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.array(
        [squared_distance(points[rows[pair]], points[columns[pair]]) for pair in range(len(rows))]
    )


def penalty_trace(penalty: sp.csr_array, points: Any, sigma: float) -> float:
    """trace(penalty K), without forming K."""
    upper = sp.triu(penalty, 1, format="coo")
    if sp.issparse(points):
        pairs = row_blocks(upper.nnz, 65536)
        squares = np.concatenate(
            [[], *(row_norms(points[upper.row[b]] - points[upper.col[b]], True) for b in pairs)]
        )
    else:
        squares = _dense_pair_distances(points, upper.row, upper.col)
    return float(penalty.sum() + 2 * upper.data @ np.expm1(-squares / (2 * sigma**2)))


class DeformedKernel:
    """k(x, z) - k_x' (I + M K)^-1 M k_z, for the penalty matrix M over the training points."""

    def __init__(self, points: Any, penalty: Any, sigma: float) -> None:
        self.points, self.penalty, self.sigma = points, penalty, sigma
        self.gram = gaussian(points, points, sigma)
        system = penalty @ self.gram
        system[np.diag_indices_from(system)] += 1
        # The transpose, I + K M, is in LAPACK's order and so is factored in place.
        self._factors = lu_factor(system.T, overwrite_a=True, check_finite=False)

    def training_gram(self, rows: np.ndarray) -> np.ndarray:
        """The deformed kernel among some training points, in the form that has no cancellation."""
        gram = lu_solve(self._factors, self.gram[:, rows], check_finite=False)[rows]
        return (gram + gram.T) / 2

    def expansion(self, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Weights on plain Gaussians at all points that equal these weights on deformed kernels at `rows`."""
        spread = np.zeros((len(self.gram), coefficients.shape[1]))
        spread[rows] = coefficients
        return lu_solve(self._factors, spread, trans=1, check_finite=False)
