"""Neighbour search, edge weights, diagnostics and node orders of graphs in memory."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from measureprop import MeasurePropagation, Runtime
from measureprop.graph import Graph, knn_graph, nearest_neighbors, order_nodes
from tests.helpers import few_labels, random_problem

DIGITS, TRUTH = load_digits(return_X_y=True)


def points(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


@pytest.mark.parametrize(
    "X",
    [
        points(1500, 20),
        points(2500, 3),
        points(300, 20) * 1e30,
        points(300, 20) * 1e-30,
        # Too far apart for float32 products.
        np.vstack([points(200, 20), points(200, 20, 1) + 1e5]),
        np.repeat(points(30, 12), 14, axis=0),
    ],
    ids=["blocks", "tree", "huge", "tiny", "far clusters", "duplicates"],
)
def test_the_exact_search_matches_all_pairwise_distances(X):
    indices, distances = nearest_neighbors(X, n_neighbors=7)
    table = cdist(X, X) + np.diag(np.full(len(X), np.inf))
    assert_allclose(distances, np.sort(table, axis=1)[:, :7], rtol=1e-9)
    assert_allclose(np.take_along_axis(table, indices, axis=1), distances, rtol=1e-9)


def test_large_sparse_input_stays_sparse():
    X = sp.random_array((300, 20_000), density=0.01, rng=0, format="csr")
    graph = Graph.build(X, metric="cosine", bandwidth="rms")
    assert graph.geometry.space.sparse
    nearest = np.argsort(cdist(X.toarray(), X.toarray(), "cosine"), axis=1)[:, 1]
    assert_array_equal(graph.weights.argmax(axis=1), nearest)


def test_approximate_search_reports_its_recall():
    graph = Graph.build(DIGITS, search="approximate")
    found, exact = nearest_neighbors(DIGITS, search="approximate")[1], nearest_neighbors(DIGITS)[1]
    recall = np.mean(found <= exact[:, -1:] * 1.0001)
    assert recall > 0.97
    assert graph.health()["recall"] == pytest.approx(recall, abs=0.01)


@pytest.mark.parametrize("search", ["exact", "approximate"])
@pytest.mark.parametrize("memory_limit", [None, "1MB"])
def test_the_index_finds_the_neighbours_of_new_points(monkeypatch, search, memory_limit):
    graph = Graph.build(DIGITS[:1500], ordering="multilevel", search=search)
    queries = DIGITS[1500:]
    exact = graph.nearest(queries, 10, Runtime())
    assert (graph.geometry.outline is None) == (search == "exact")
    monkeypatch.setattr("measureprop.graph.search.queries.EXACT_QUERY_BUDGET", 0)
    monkeypatch.setattr("measureprop.graph.search.queries.QUERY_BLOCK", 200)
    found = graph.nearest(queries, 10, Runtime(memory_limit=memory_limit))
    assert graph.geometry.outline is not None
    assert (np.diff(np.sort(found.indices)) > 0).all()
    assert np.mean(found.distances <= exact.distances[:, -1:] * 1.0001) > 0.98
    assert_allclose(
        np.linalg.norm(DIGITS[found.indices] - queries[:, None], axis=2),
        found.distances,
        rtol=1e-5,
    )


def test_many_new_points_tune_their_probes_and_warn_of_a_low_recall(monkeypatch):
    monkeypatch.setattr("measureprop.graph.search.queries.EXACT_QUERY_BUDGET", 0)
    monkeypatch.setattr("measureprop.graph.search.queries.MIN_TUNED_ROWS", 100)
    X, queries = points(3000, 20), points(300, 20, 1)
    graph, radii = Graph.build(X), np.sort(cdist(queries, X))[:, 9:10]
    assert 0.9 < np.mean(graph.nearest(queries, 10, Runtime()).distances <= radii * 1.0001) < 0.99
    monkeypatch.setattr("measureprop.graph.search.index.PROBE_COUNTS", [1])
    with pytest.warns(UserWarning, match="of the new rows' true neighbours are found"):
        graph.nearest(queries, 10, Runtime())


@pytest.mark.parametrize(
    ("options", "metric"),
    [
        ({}, "euclidean"),
        ({"covariance": "diagonal"}, "seuclidean"),
        ({"covariance": "full"}, "mahalanobis"),
        ({"metric": "cosine"}, "cosine"),
    ],
)
def test_weights_follow_the_definition(options, metric):
    X = points(80, 4) @ points(4, 4, 1) + 1
    squares = cdist(X, X, metric) ** (1 if metric == "cosine" else 2) + np.diag(np.full(80, np.inf))
    near = squares <= np.sort(squares, axis=1)[:, 4:5]
    assert_allclose(
        knn_graph(X, n_neighbors=5, bandwidth="rms", one_sided=1, **options).toarray(),
        np.exp(-squares / squares[near].mean()) * (near | near.T),
        rtol=1e-5,
        atol=1e-11,
    )


def test_local_bandwidths_follow_the_definition():
    X = points(80, 4)
    squares = cdist(X, X) ** 2 + np.diag(np.full(80, np.inf))
    radii = np.sort(squares, axis=1)[:, 4:5]
    one_way = np.exp(-4 * squares / radii) * (squares <= radii)
    assert_allclose(
        knn_graph(X, n_neighbors=5, one_sided=1).toarray(), (one_way + one_way.T) / 2, rtol=1e-5
    )


def test_a_singular_covariance_and_vanishing_weights_cause_warnings():
    X = points(300, 60)
    with (
        pytest.warns(UserWarning, match="singular"),
        pytest.warns(UserWarning, match="median weight"),
    ):
        Graph.build(np.hstack([X, X[:, :1] - X[:, 1:2]]), covariance="full", bandwidth=1.0)


def test_health_counts_components_unreached_nodes_and_duplicates():
    X = np.vstack([points(30, 2), points(20, 2) + 100, np.full((3, 2), 100.0)])
    graph = Graph.build(X, n_neighbors=5, ordering="overlap")
    report = graph.health(np.arange(53) == 0)
    expected = {"components": 2, "unreached": 23, "duplicates": 3, "degree_min": 5}
    assert expected.items() <= report.items()
    assert report["edges"] + 2 == graph.weights.nnz / 2  # Two copies link only to the first.


@pytest.mark.parametrize("seed", range(5))
def test_a_disconnected_graph_is_counted_and_ordered_whole(seed):
    W, _ = random_problem(seed, n=70, density=0.04)
    assert Graph.from_weights(W).health()["components"] == connected_components(W)[0]
    assert sorted(order_nodes(W, method="multilevel")) == list(range(70))


@pytest.mark.parametrize("seed", range(5))
def test_the_overlap_order_follows_the_papers_algorithm_1(seed):
    W, _ = random_problem(seed, n=70, density=0.04)
    joined = (W.toarray() > 0).astype(int)
    expected = [0]
    while len(expected) < 70:
        shared = (joined @ joined)[expected[-1]]
        shared[expected] = -1
        expected.append(shared.argmax())
    assert_array_equal(order_nodes(W, method="overlap"), expected)


def test_the_default_order_keeps_neighbours_close():
    W = knn_graph(points(5000, 3))
    order = order_nodes(W)
    assert np.median(np.abs(np.subtract(*W[order][:, order].nonzero()))) < 40


@pytest.mark.parametrize("ordering", ["multilevel", "overlap", "shuffled"])
def test_the_stored_order_does_not_change_the_results(ordering):
    y = few_labels(TRUTH, 3)
    prior = np.random.default_rng(0).dirichlet(np.full(10, 50.0), len(TRUTH))
    graphs = Graph.build(DIGITS, ordering="none"), Graph.build(DIGITS, ordering=ordering)
    plain, ordered = (
        MeasurePropagation(prior=prior).fit(DIGITS, y, graph=graph) for graph in graphs
    )
    assert (graphs[0].weights != graphs[1].weights).nnz == 0
    assert_allclose(ordered.label_distributions_, plain.label_distributions_, atol=2e-4)
    assert_allclose(
        ordered.predict_proba(DIGITS[:50] + 1), plain.predict_proba(DIGITS[:50] + 1), atol=2e-4
    )


def test_the_shuffled_order_is_fixed_and_scatters_neighbours():
    W = knn_graph(np.arange(1000.0)[:, None], n_neighbors=2)
    order = order_nodes(W, method="shuffled")
    assert_array_equal(order, order_nodes(W, method="shuffled"))
    assert np.median(np.abs(np.subtract(*W[order][:, order].nonzero()))) > 200
