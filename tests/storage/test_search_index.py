"""A saved model keeps the outline of its search index."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

from measureprop import Labeller
from measureprop.graph.search import ivf, neighbors, queries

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


def count_cost(n_queries, n_nodes):
    return (n_queries + queries.READING_QUERIES) * n_nodes * (X.shape[1] + neighbors.PAIR_COST)


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_a_loaded_model_answers_alike_for_several_blocks_of_rows(monkeypatch, tmp_path, search):
    monkeypatch.setattr(queries, "QUERY_BLOCK", 500)
    monkeypatch.setattr(queries, "MIN_TUNED_ROWS", 500)
    monkeypatch.setattr(queries, "EXACT_QUERY_BUDGET", count_cost(500, 2000))
    rows = np.random.default_rng(0).normal(size=(3100, X.shape[1]))
    y = np.where(np.arange(2000) < 100, rows[:2000, 0] > 0, -1)
    labeller = Labeller("mp", graph={"search": search}, calibrate=False).fit(rows[:2000], y)
    loaded, new = Labeller.load(labeller.save(tmp_path / "model")), rows[2000:]
    assert_array_equal(loaded.predict(new).confidence, labeller.predict(new).confidence)


def test_an_exact_graph_stays_exact_once_many_rows_have_added_an_index(monkeypatch, tmp_path):
    monkeypatch.setattr(queries, "EXACT_QUERY_BUDGET", count_cost(100, 1500))
    y = np.where(np.arange(1500) < 200, TRUTH[:1500], -1)
    labeller = Labeller("mp", calibrate=False).fit(X[:1500], y)
    labeller.predict(X[1500:])
    loaded = Labeller.load(labeller.save(tmp_path / "model"))
    assert loaded.model_.predictor.graph.geometry.outline is not None
    monkeypatch.delattr(queries, "SearchIndex")
    assert_array_equal(loaded.predict(X[-50:]).confidence, labeller.predict(X[-50:]).confidence)
