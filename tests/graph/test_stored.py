from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from measureprop._cache import Cache
from measureprop.graph import knn_graph, order_nodes
from measureprop.graph.csr import checked_graph, permuted
from measureprop.graph.graph import GraphSettings
from measureprop.graph.partition import partitioned, stretches
from measureprop.graph.stored import GraphStore

X = load_digits().data + np.random.default_rng(0).normal(scale=0.01, size=(1797, 64))  # no ties


@pytest.mark.parametrize(
    ("bandwidth", "shard_rows"), [("rms", 400), ("local", 400), ("local", 1000)]
)
def test_a_graph_built_in_shards_is_nearly_the_whole_one(
    tmp_path, monkeypatch, bandwidth, shard_rows
):
    monkeypatch.setattr("measureprop.graph.search.shards.OPEN_SHARDS", 5)
    settings = GraphSettings(ordering="multilevel", bandwidth=bandwidth)
    store = GraphStore(X, "digits", settings, Cache(tmp_path), 2, shard_rows)
    graph, whole = store.graph(store.neighbors()), knn_graph(X, bandwidth=bandwidth)
    assert graph.health()["recall"] > 0.95
    assert abs(graph.weights - graph.weights.T).max() == 0
    assert abs(graph.weights - whole).sum() < 0.06 * whole.sum()
    assert not list(tmp_path.glob("*/*-part/*/*.npy"))
    assert (
        replace(store, shard_rows=300).has_neighbors()
        and not replace(store, shard_rows=None).has_neighbors()
    )


@pytest.mark.parametrize(("search", "shard_rows", "ranks"), [("exact", 300, 1), ("auto", None, 3)])
def test_an_exact_search_stays_exact_from_disk_and_on_ranks(
    tmp_path, monkeypatch, search, shard_rows, ranks
):
    monkeypatch.setattr("measureprop.graph.stored.QUERY_BLOCK", 250)
    monkeypatch.setattr("measureprop.graph.search.neighbors.STREAM_VALUES", 64 * 700)

    def on_rank(rank):
        cache = Cache(tmp_path, rank, ranks)
        store = GraphStore(
            X[:1500], "digits", GraphSettings(search=search), cache, 1, shard_rows, n_parts=3
        )
        graph = store.graph(store.neighbors())
        return graph, store.searched(graph, X[1500:], 1).neighbors.indices[:, 0]

    with ThreadPoolExecutor(ranks) as pool:
        for graph, nearest in pool.map(on_rank, range(ranks)):
            assert (
                abs(graph.weights - knn_graph(X[:1500])).max() < 1e-6
                and graph.health()["recall"] == 1
            )
            assert_array_equal(
                nearest, np.linalg.norm(X[1500:, None] - X[:1500], axis=2).argmin(axis=1)
            )


def test_ranks_share_an_approximate_search(tmp_path):
    alone = GraphStore(X, "digits", GraphSettings(search="approximate"), Cache(tmp_path), 1)
    assert alone._search_shard_rows is None
    assert replace(alone, cache=Cache(tmp_path, 0, 2))._search_shard_rows == 899


@pytest.mark.parametrize("shard_rows", [None, 40])
def test_temporal_edges_stop_at_an_utterances_end(tmp_path, shard_rows):
    follows = np.arange(400) % 50 > 0
    store = GraphStore(X[:400], "x", GraphSettings(), Cache(tmp_path), 1, shard_rows)
    added = (
        store.graph(store.neighbors(), (follows, 2.0)).weights
        - store.graph(store.neighbors()).weights
    )
    assert_allclose(
        added.toarray(), np.diag(2.0 * follows[1:], 1) + np.diag(2.0 * follows[1:], -1), atol=1e-6
    )


@pytest.mark.parametrize("ordering", ["auto", "none"])
def test_given_weights_survive_ordering_in_pieces(tmp_path, ordering):
    weights = knn_graph(X)
    store = GraphStore(
        X, "x", GraphSettings(ordering=ordering), Cache(tmp_path), 1, shard_rows=100, n_parts=4
    )
    assert (store.given(weights).weights != weights).nnz == 0


def crossing_edges(edges, n_parts):
    part = np.repeat(
        np.arange(n_parts), [rows.stop - rows.start for rows in stretches(edges, n_parts)]
    )
    return np.sum(part.repeat(np.diff(edges.indptr)) != part[edges.indices])


@pytest.mark.parametrize("n_parts", [2, 3, 8])
def test_parts_have_few_edges_between_them(n_parts):
    weights = knn_graph(np.random.default_rng(0).random((20_000, 4)))
    edges, order = checked_graph(weights), order_nodes(weights)
    divided = partitioned(edges, order, n_parts)
    assert_array_equal(np.sort(divided), np.arange(20_000))
    before, after = (
        crossing_edges(permuted(edges, chosen), n_parts) for chosen in (order, divided)
    )
    assert after < 0.7 * before


@pytest.mark.parametrize(
    "weights", [sp.csr_array((5, 5)), sp.eye_array(1), sp.csr_array(np.ones((3, 3)))]
)
def test_any_graph_can_be_divided(weights):
    n = weights.shape[0]
    assert sorted(partitioned(checked_graph(weights), np.arange(n), 4)) == list(range(n))
