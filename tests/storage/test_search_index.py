"""A saved model keeps the outline of its search index."""

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

from measureprop import Labeller
from measureprop.graph.search import ivf, queries

X, TRUTH = load_digits(return_X_y=True)


def test_a_loaded_model_answers_alike_without_building_its_index_again(monkeypatch, tmp_path):
    monkeypatch.setattr(queries, "EXACT_QUERY_BUDGET", 0)
    y = np.where(np.arange(1500) < 200, TRUTH[:1500], -1)
    labeller = Labeller("mp", graph={"search": "approximate"}).fit(X[:1500], y)
    folder = labeller.save(tmp_path / "model")
    monkeypatch.delattr(ivf.IvfBuilder, "build")
    monkeypatch.delattr(queries, "stream_search")
    loaded = Labeller.load(folder)
    assert_array_equal(loaded.predict(X[1500:]).confidence, labeller.predict(X[1500:]).confidence)
    assert loaded.score(X[1500:], TRUTH[1500:])["test_accuracy"] > 0.8
    stored = {path.name.split(".")[-2] for path in folder.glob("*.outline.arrays.*")}
    assert stored == {"axes", "cells0", "centres0"} | {
        f"{name}1" for name in ("cells", "centres", "members", "starts", "values")
    }
