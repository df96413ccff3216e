"""Solving in float32 on graphs in which a node has very many edges."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from measureprop import MeasurePropagation, PoissonLearning, SquaredLossPropagation


@pytest.mark.parametrize("kind", [PoissonLearning, SquaredLossPropagation, MeasurePropagation])
def test_a_hub_of_many_edges_converges_as_in_float64(kind):
    n_nodes = 60_000
    leaves = np.arange(4, n_nodes)
    # Every leaf is joined to node 0, and three in four to one of three smaller hubs as well.
    ends = np.tile(leaves, 2), np.append(0 * leaves, leaves % 4)
    W = sp.csr_array((np.ones(2 * len(leaves)), ends), (n_nodes, n_nodes)).sign()
    y = np.full(n_nodes, -1)
    y[:200] = np.arange(200) % 4
    narrow, wide = (
        kind(affinity="precomputed", dtype=dtype, max_iter=50).fit(W + W.T, y)
        for dtype in ("float32", "float64")
    )
    assert narrow.converged_
    assert_allclose(narrow.label_distributions_, wide.label_distributions_, atol=1e-3)
