"""The exact search of points among themselves, which computes each product only once."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from measureprop.graph.search.exact import MANY_QUERIES, exact_search


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("n_points", [MANY_QUERIES + 1, MANY_QUERIES + 600])
def test_points_find_what_they_would_find_as_queries_even_with_ties(n_points, n_threads):
    points = np.random.default_rng(0).integers(0, 4, (n_points, 12)).astype(float)
    own, as_queries = (exact_search(rows, points, 8, n_threads) for rows in (points, points.copy()))
    assert_array_equal(own.indices, as_queries.indices)
    assert_array_equal(own.distances, as_queries.distances)
