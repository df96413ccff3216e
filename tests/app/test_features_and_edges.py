"""Graphs whose nodes have features, and fixed splits, on Cora."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from measureprop import BestOf, InputError, Labeller, MeasurePropagation, SmoothedFeatures
from measureprop.core.dataset import DEV, POOL, TEST, Dataset
from measureprop.datasets.cora import Cora
from measureprop.estimators.smoothed import smooth_over_graph
from measureprop.features.loading import Context
from measureprop.graph import Graph
from measureprop.runtime.cache import Cache
from measureprop.tables import read_table
from tests.helpers import few_labels, random_problem


@pytest.fixture(scope="module")
def cora():
    return Cora().load(Context(Cache(None)))


def list_edges(weights):
    return np.column_stack(sp.triu(weights).nonzero())


def test_smoothing_tends_to_personalised_pagerank_at_any_scale_of_the_weights():
    W, _ = random_problem(0)
    H = np.random.default_rng(0).normal(size=(40, 3))
    A = W.toarray() + np.eye(40) * W.sum() / 40 / 4
    limit = np.linalg.solve(np.eye(40) - 0.8 * A / np.sqrt(np.outer(*[A.sum(axis=1)] * 2)), H)
    expected = limit / np.linalg.norm(limit, axis=1, keepdims=True)
    assert_allclose(smooth_over_graph(1e-6 * W, H, 200, 0.2), expected, atol=1e-8)


@pytest.mark.slow
def test_auto_beats_plain_propagation_on_cora(run):
    result, _ = run("dataset=cora")
    assert [result["data"][f"{part}_rows"] for part in ("pool", "dev", "test")] == [140, 500, 1000]
    tried = {row["method"]: row for row in result["candidates"]}
    assert result["metrics"]["dev_accuracy"] > 0.8 > 0.75 > tried["mp"]["accuracy"]
    assert "same as mp" in tried["mp_cosine"]["skipped"]


def test_best_of_takes_mp_smoothed_for_few_labels_on_a_given_graph(cora):
    y, graph = few_labels(cora.labels, 2), Graph.from_weights(cora.weights)
    best = BestOf().fit(cora.rows, y, graph=graph)
    plain = MeasurePropagation().fit(cora.rows, y, graph=graph)
    assert best.best_name_ == "mp_smoothed"
    assert (
        np.mean(best.transduction_ == cora.labels)
        > np.mean(plain.transduction_ == cora.labels) + 0.05
    )


def test_smoothed_features_keeps_the_given_class_proportions(cora):
    graph, shares = Graph.from_weights(cora.weights), np.bincount(cora.labels) / len(cora.labels)
    model = SmoothedFeatures(class_proportions=shares)
    model.fit(cora.rows, few_labels(cora.labels, 2), graph=graph)
    assert_allclose(np.bincount(model.transduction_) / len(cora.labels), shares, atol=0.01)


@pytest.mark.parametrize("form", ["pairs.npy", "columns.npy", "matrix.npz", "edges.csv"])
def test_arrays_take_sparse_features_and_edges_in_any_form(cora, settings, tmp_path, form):
    pairs = list_edges(cora.weights)
    sp.save_npz(tmp_path / "X.npz", cora.rows)
    np.save(tmp_path / "y.npy", few_labels(cora.labels, 5))
    np.save(tmp_path / "pairs.npy", pairs)
    np.save(tmp_path / "columns.npy", np.vstack([pairs, pairs[:, ::-1]]).T)
    sp.save_npz(tmp_path / "matrix.npz", sp.triu(cora.weights))
    pd.DataFrame(pairs, columns=["source", "target"]).to_csv(tmp_path / "edges.csv", index=False)
    files = {"path": "X.npz", "labels": "y.npy", "edges": form}
    chosen = settings("dataset=arrays", *(f"dataset.{k}={tmp_path / v}" for k, v in files.items()))
    dataset = chosen.source.load(Context(Cache(None)))
    assert (dataset.weights != cora.weights).nnz == (dataset.rows != cora.rows).nnz == 0


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([[0, 1], [2, 5]], "edge 1 leads to the node 5, but the rows are numbered 0 to 4"),
        ([[0, -1]], "the node -1"),
        ([[0, 1.5]], "the node 1.5"),
        ([[0, 1, -2]], "the weight -2"),
        (sp.eye_array(4), "a matrix of 5 x 5"),
        ([["a", "b"]], "pairs of row numbers"),
        (np.zeros((0, 2)), "no edge"),
    ],
)
def test_invalid_edges_raise_a_specific_error(edges, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(np.eye(5), [0, 1, -1, -1, -1], edges=edges)


@pytest.fixture
def papers(cora):
    """Cora as a table, with its words as a text."""
    words = [" ".join(f"w{word}" for word in row) for row in cora.rows.tolil().rows]
    parts = pd.Series(cora.split).map({POOL: "train", DEV: "Dev", TEST: "test "})
    return pd.DataFrame({"words": words, "topic": cora.labels, "part": parts})


def test_a_split_column_decides_the_dev_and_test_rows(cora, papers):
    edges = pd.DataFrame(list_edges(cora.weights), columns=["source", "target"])
    table = read_table(papers, label_column="topic", split_column="part", edges=edges)
    labeller = Labeller("smoothed", calibrate=False).fit(table)
    assert (labeller.dataset_.split == cora.split).all()
    assert labeller.dataset_.details["feature_columns"] == ["words"]
    assert labeller.report_.findings["labels"]["count"] == 140
    assert 0.72 < labeller.score()["dev_accuracy"] < 0.86
    assert labeller.estimator_.labelled_.all()  # The final fit gets every label.


@pytest.mark.parametrize(
    ("word", "message"),
    [("tset", "holds 'tset'; expected train, dev, validation, test"), ("test", "no labelled")],
)
def test_an_invalid_split_column_raises_a_specific_error(papers, word, message):
    frame = papers[:200].replace({"part": {"train": word}})
    with pytest.raises(InputError, match=message):
        Labeller().fit(read_table(frame, label_column="topic", split_column="part"))


def test_smoothed_features_are_reused_only_for_the_same_rows_and_settings(monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(60, 4)), np.tile([0, 1, -1], 20)
    fits = [(X, y, 10), (X, y[::-1], 10), (X, y, 2), (X**2, y, 2)]

    def fit(graph, rows, labels, n_steps):
        model = SmoothedFeatures(n_steps=n_steps).fit(rows, labels, graph=graph)
        return model.posterior_.probabilities()

    expected = [fit(Graph.build(X), *arguments) for arguments in fits]
    graph, counted = Graph.build(X), Mock(wraps=smooth_over_graph)
    monkeypatch.setattr("measureprop.estimators.smoothed.smooth_over_graph", counted)
    assert_allclose([fit(graph, *arguments) for arguments in fits], expected, rtol=0)
    assert counted.call_count == 3
