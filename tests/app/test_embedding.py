"""The t-SNE of the picture of the rows."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

from measureprop.app.report.embedding import embed_by_tsne


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_neighbours_stay_together_at_any_scale(scale):
    points = load_digits().data[:400]
    assert trustworthiness(points, embed_by_tsne(scale * points), n_neighbors=10) > 0.98


@pytest.mark.parametrize("points", [np.eye(2), np.eye(3), np.zeros((2, 3)), np.ones((200, 3))])
def test_few_or_identical_points_get_finite_places(points):
    plane = embed_by_tsne(points)
    assert plane.shape == (len(points), 2) and np.isfinite(plane).all()
