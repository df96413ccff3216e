"""Graphs that are cached, built out of core or on several ranks, and partitioned."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from measureprop import Runtime
from measureprop.graph import Graph, knn_graph, nearest_neighbors, order_nodes
from measureprop.graph.csr import check_graph, permute_graph
from measureprop.graph.partition import partition_graph, split_by_work
from measureprop.graph.pipeline import Pipeline
from measureprop.graph.settings import GraphSettings
from measureprop.runtime.cache import Cache
from measureprop.runtime.plan import RESIDENT_BYTES_PER_ROW, Demand
from measureprop.runtime.storage import digest

X = load_digits().data + np.random.default_rng(0).normal(scale=0.01, size=(1797, 64))  # no ties


def runtime(folder, shard_rows=None, rank=0, size=1, n_neighbors=10):
    """Return a runtime whose memory limit allows searching `shard_rows` rows of X at once."""
    search_row_bytes = Demand(n_rows=len(X), n_columns=64, n_neighbors=n_neighbors).search_row_bytes
    limit = shard_rows and len(X) * RESIDENT_BYTES_PER_ROW + shard_rows * search_row_bytes
    comm = SimpleNamespace(rank=rank, size=size)
    return Runtime(threads=1, cache_dir=folder, memory_limit=limit, comm=comm)


@pytest.mark.parametrize(
    ("bandwidth", "shard_rows"), [("rms", 512), ("local", 512), ("local", 1024)]
)
def test_a_graph_built_in_shards_nearly_equals_one_built_in_memory(tmp_path, bandwidth, shard_rows):
    graph = Graph.build(
        X, ordering="multilevel", bandwidth=bandwidth, runtime=runtime(tmp_path, shard_rows)
    )
    whole = knn_graph(X, bandwidth=bandwidth)
    assert 0.95 < graph.health()["recall"] <= 1
    assert abs(graph.weights - graph.weights.T).max() == 0
    assert abs(graph.weights - whole).sum() < 0.06 * whole.sum()
    assert not [*tmp_path.glob("*/*-part/*/*.npy"), *tmp_path.glob("*/index/*/*.npy")]
    assert Pipeline(X, GraphSettings(), runtime(tmp_path, 256)).has_cached_neighbors()
    assert not Pipeline(X, GraphSettings(), runtime(tmp_path)).has_cached_neighbors()


@pytest.mark.parametrize(("search", "shard_rows", "ranks"), [("exact", 256, 1), ("auto", None, 3)])
def test_an_exact_search_stays_exact_from_disk_and_on_ranks(
    tmp_path, monkeypatch, search, shard_rows, ranks
):
    for module in ("pipeline", "search.queries"):
        monkeypatch.setattr(f"measureprop.graph.{module}.QUERY_BLOCK", 250)
    monkeypatch.setattr("measureprop.graph.search.exact.STREAM_VALUES", 64 * 700)

    def on_rank(rank):
        own = runtime(tmp_path, shard_rows, rank, ranks)
        graph = Graph.build(X[:1500], search=search, runtime=own, n_parts=3)
        return graph, graph.nearest(X[1500:], 1, own).indices[:, 0]

    with ThreadPoolExecutor(ranks) as pool:
        for graph, nearest in pool.map(on_rank, range(ranks)):
            assert abs(graph.weights - knn_graph(X[:1500])).max() < 1e-6
            assert graph.health()["recall"] == 1
            assert_array_equal(
                nearest, np.linalg.norm(X[1500:, None] - X[:1500], axis=2).argmin(axis=1)
            )


def test_ranks_share_an_approximate_search(tmp_path):
    settings = GraphSettings(search="approximate")
    assert Pipeline(X, settings, runtime(tmp_path)).search_shard_rows is None
    assert Pipeline(X, settings, runtime(tmp_path, size=2)).search_shard_rows == 899


@pytest.mark.parametrize("shard_rows", [None, 256])
def test_temporal_edges_stop_at_an_utterances_end(tmp_path, shard_rows):
    follows = np.arange(len(X)) % 50 > 0
    options = {"follows": follows, "runtime": runtime(tmp_path, shard_rows)}
    added = knn_graph(X, temporal_weight=2.0, **options) - knn_graph(X, **options)
    expected = np.diag(2.0 * follows[1:], 1)
    assert_allclose(added.toarray(), expected + expected.T, atol=1e-6)


@pytest.mark.parametrize("ordering", ["auto", "none"])
def test_given_weights_survive_ordering_in_pieces(tmp_path, ordering):
    weights = knn_graph(X)
    tight = runtime(tmp_path, 256, n_neighbors=0)
    graph = Graph.from_weights(weights, ordering=ordering, runtime=tight, n_parts=4)
    assert (graph.weights != weights).nnz == 0


def crossing_edges(edges, n_parts):
    part = np.repeat(
        np.arange(n_parts), [rows.stop - rows.start for rows in split_by_work(edges, n_parts)]
    )
    return np.sum(part.repeat(np.diff(edges.indptr)) != part[edges.indices])


@pytest.mark.parametrize("n_parts", [2, 3, 8])
def test_parts_have_few_edges_between_them(n_parts):
    weights = knn_graph(np.random.default_rng(0).random((20_000, 4)))
    edges, order = check_graph(weights), order_nodes(weights)
    divided = partition_graph(edges, order, n_parts)
    assert_array_equal(np.sort(divided), np.arange(20_000))
    before, after = (
        crossing_edges(permute_graph(edges, chosen), n_parts) for chosen in (order, divided)
    )
    assert after < 0.7 * before


@pytest.mark.parametrize(
    "weights", [sp.csr_array((5, 5)), sp.eye_array(1), sp.csr_array(np.ones((3, 3)))]
)
def test_degenerate_graphs_can_be_partitioned(weights):
    n = weights.shape[0]
    assert sorted(partition_graph(check_graph(weights), np.arange(n), 4)) == list(range(n))


@pytest.mark.parametrize("version", [(), (2,), (3,)])
def test_a_releases_cached_neighbours_are_used_only_if_there_is_a_checkpoint(tmp_path, version):
    settings = {"n_neighbors": 10, "metric": "euclidean", "covariance": "none", "search": "auto"}
    released_key = digest(*version, "rows", settings, None)
    lists = nearest_neighbors(X[::-1])  # not the ones that a search would find
    Cache(tmp_path).get(
        "neighbors", released_key, lambda writer: writer.save(indices=lists[0], distances=lists[1])
    )

    def pipeline():
        return Pipeline(
            X,
            GraphSettings(),
            Runtime(cache_dir=tmp_path, checkpoint_seconds=600),
            cache_key="rows",
        )

    assert not pipeline().has_cached_neighbors()
    (tmp_path / "checkpoints/a-solve/7").mkdir(parents=True)
    graph, _, _ = pipeline().run(None, 1)
    assert (graph.edges.to_scipy() != knn_graph(X[::-1])).nnz == 0
