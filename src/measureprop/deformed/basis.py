"""S3PCM: the deformed kernel within the span of Gaussians at a few control points."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import row_norms

from measureprop.core.rows import Matrix, to_dense
from measureprop.deformed.kernel import gaussian
from measureprop.graph.search.exact import find_float32_scale, rescale
from measureprop.graph.space import is_inlier

# Eigenvalues under this share of the largest are dropped. Dividing by them would amplify rounding.
EIGENVALUE_CUTOFF = 1e-10
BLOCK_VALUES = 1 << 22  # This bounds the size of a block of a points x controls matrix.
MIN_BLOCK_POINTS = 256  # With fewer points, a block's neighbours would outnumber it by far.
MAX_FLOAT64_COLUMNS = 16  # Wider points are sampled in float32, as each choice reads them all.
DISTANCE_ROUNDING = 16  # This bounds a squared distance's error, in epsilons of the squared norm.


def choose_control_points(points: Matrix, count: int) -> np.ndarray:
    """Choose by farthest-point sampling from the point nearest the mean, skipping duplicates."""
    if count >= points.shape[0]:
        return np.arange(points.shape[0])
    ordinary = np.flatnonzero(is_inlier(row_norms(points)))
    # Outliers are skipped, as on their scale the other points' distances would round to zero.
    if len(ordinary) < points.shape[0]:
        return ordinary[choose_control_points(points[ordinary], count)]
    if not sp.issparse(points) and points.shape[1] > MAX_FLOAT64_COLUMNS:
        points = rescale(points, find_float32_scale(points), np.float32)
    norms = row_norms(points, squared=True)
    chosen = [int(np.argmin(norms - 2 * (points @ np.asarray(points.mean(axis=0)).ravel())))]
    nearest = np.full(len(norms), np.inf, norms.dtype)
    noise = DISTANCE_ROUNDING * np.finfo(norms.dtype).eps
    while len(chosen) < count:
        last = chosen[-1]
        squares = norms + norms[last] - 2 * (points @ to_dense(points[last : last + 1])[0])
        np.minimum(nearest, squares, out=nearest)
        nearest[last] = 0
        farthest = int(nearest.argmax())
        if nearest[farthest] <= noise * norms[farthest]:
            break
        chosen.append(farthest)
    return np.array(chosen)


def orthonormalise(gram: np.ndarray) -> np.ndarray:
    """Return S such that S' gram S = I, without the numerically dependent directions."""
    # SciPy's eigh has its own BLAS, whose threads would compete with NumPy's.
    values, vectors = np.linalg.eigh(gram)
    kept = values > EIGENVALUE_CUTOFF * values.max()
    return vectors[:, kept] / np.sqrt(values[kept])


def compute_spectral_basis(controls: Matrix, sigma: float) -> np.ndarray:
    """Find combinations of the controls' Gaussians that are orthonormal in the kernel's space."""
    return orthonormalise(gaussian(controls, controls, sigma))


def compute_galerkin_matrix(
    points: Matrix,
    penalty: sp.csr_array,
    controls: Matrix,
    sigma: float,
    basis: np.ndarray,
    make_blocks: Callable[[int], list[np.ndarray]],
) -> np.ndarray:
    """Compute basis' R basis, where R = K_nc' penalty K_nc is the Riemann matrix.

    R itself is never formed: multiplying by the basis on both sides would amplify its rounding
    errors. A block of points needs its neighbours' rows too, so `make_blocks(size)` should return
    blocks that are compact in the graph.
    """
    galerkin = np.zeros((basis.shape[1],) * 2)
    for own in make_blocks(max(MIN_BLOCK_POINTS, BLOCK_VALUES // controls.shape[0])):
        rows = penalty[own]
        needed, local = np.unique(np.concatenate([own, rows.indices]), return_inverse=True)
        needs_all = len(needed) == points.shape[0]
        values = gaussian(points if needs_all else points[needed], controls, sigma)
        rows = sp.csr_array((rows.data, local[len(own) :], rows.indptr), (len(own), len(needed)))
        galerkin += (values[local[: len(own)]] @ basis).T @ ((rows @ values) @ basis)
    return (galerkin + galerkin.T) / 2


def compute_feature_map(basis: np.ndarray, galerkin: np.ndarray) -> np.ndarray:
    """Return F such that the inner products of k_c(x)' F are the deformed kernel."""
    values, vectors = np.linalg.eigh(galerkin)
    return basis @ (vectors / np.sqrt(1 + np.maximum(values, 0)))
