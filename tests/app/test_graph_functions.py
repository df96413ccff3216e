"""Graphs that a function defines, in the library and in the command."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine, make_moons

from measureprop import InputError, Labeller, MeasurePropagation
from measureprop.app.config import user_code
from measureprop.datasets import Dataset
from measureprop.graph import Graph, functions, knn_graph, mutual_knn_graph, radius_graph
from measureprop.graph.search import queries
from measureprop.runtime import Runtime
from tests.helpers import few_labels

X, TRUTH = make_moons(200, noise=0.05, random_state=0)
Y = few_labels(TRUTH, 5)
NEW, NEW_TRUTH = make_moons(50, noise=0.05, random_state=1)
OWN = """
from sklearn.neighbors import kneighbors_graph

CALLS = []

def near(X, k):
    CALLS.append(k)
    weights = kneighbors_graph(X, k)
    return weights.maximum(weights.T)
"""


def test_the_mutual_graph_is_the_knn_graph_without_its_one_sided_edges():
    expected = knn_graph(X, n_neighbors=5, one_sided=1e-30).toarray()
    weights = mutual_knn_graph(X, n_neighbors=5)
    assert_allclose(weights.toarray(), expected, atol=1e-7)
    assert np.diff(weights.indptr).max() == 5


@pytest.mark.parametrize("as_matrix", [np.asarray, sp.csr_array])
def test_the_radius_graph_joins_all_pairs_within_the_radius_and_copies_too(as_matrix):
    rows = np.vstack([X, X[:3]])
    distances = cdist(rows, rows)
    expected = np.exp(-((distances / 0.1) ** 2)) * (distances <= 0.2) - np.eye(len(rows))
    assert_allclose(radius_graph(as_matrix(rows), radius=0.2).toarray(), expected, atol=1e-9)


def test_the_default_radius_gives_the_median_row_its_neighbours():
    assert np.median(np.diff(radius_graph(X, n_neighbors=7).indptr)) == pytest.approx(7, abs=0.5)


def test_a_radius_that_would_exhaust_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(functions, "MAX_RADIUS_EDGES", 10_000)
    with pytest.raises(InputError, match="about 200 edges"):
        radius_graph(X, radius=100)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (None, r"shape \(200, 200\), but it returned NoneType"),
        (sp.eye_array(3), r"returned the shape \(3, 3\)"),
        (sp.eye_array(200, k=1), "must be symmetric"),
        (-np.ones((200, 200)), "negative"),
        (np.full((200, 200), np.nan), "NaN"),
        (sp.eye_array(200), "joined no two rows"),
    ],
)
def test_bad_weights_are_refused_with_the_name_of_the_function(weights, message):
    def mine(X):
        return weights

    with pytest.raises(InputError, match=rf"mine\(\).*{message}"):
        Labeller("mp", graph=mine).fit(X, Y)


def test_the_function_gets_a_copy_of_the_rows_scaled_only_as_asked():
    seen = []

    def mine(rows):
        seen.append(rows.copy())
        rows[:] = 0
        return np.ones((len(rows),) * 2)

    graph = Graph.build(X, graph_function=mine)
    Graph.build(X, graph_function=mine, covariance="diagonal")
    assert_array_equal(seen[0], X)
    assert_array_equal(graph.geometry.rows, X)
    assert_allclose(seen[1], (X - X.mean(axis=0)) / X.std(axis=0))


def test_temporal_edges_are_added_to_the_functions_weights():
    follows = np.ones(len(X), bool)
    graph = Graph.build(X, graph_function=radius_graph, temporal_weight=2, follows=follows)
    chain = 2 * (np.eye(len(X), k=1) + np.eye(len(X), k=-1))
    assert_allclose(graph.weights.toarray(), radius_graph(X).toarray() + chain)


@pytest.mark.filterwarnings("ignore::measureprop.UnreachedWarning")
@pytest.mark.parametrize("method", ["mp", "poisson", "auto"])
def test_new_rows_are_labelled_also_by_a_saved_model(method, tmp_path):
    graph = {"graph_function": "radius", "radius": 0.25, "covariance": "none"}
    labeller = Labeller(method, graph=graph).fit(X, Y)
    assert labeller.report_.findings["graph"]["edges"] == radius_graph(X, radius=0.25).nnz // 2
    assert labeller.score(NEW, NEW_TRUTH)["test_accuracy"] > 0.95
    loaded = Labeller.load(labeller.save(tmp_path / "model"))
    assert_array_equal(loaded.predict(NEW).confidence, labeller.predict(NEW).confidence)


def test_the_search_for_new_rows_never_follows_the_functions_edges(monkeypatch):
    monkeypatch.setattr(queries, "is_exact_search_cheap", lambda *_: False)
    model = MeasurePropagation(graph_function=lambda X: radius_graph(X, radius=0.3)).fit(X, Y)
    found = model.graph_.nearest(NEW, 1, Runtime())
    assert_array_equal(found.indices[:, 0], cdist(NEW, X).argmin(axis=1))


def test_tuning_gives_the_function_its_arguments_and_builds_each_graph_once():
    calls = []

    def mine(X, n_neighbors=3):
        calls.append(n_neighbors)
        return knn_graph(X, n_neighbors=n_neighbors)

    tune = {"graph.n_neighbors": [8, 12], "nu": [1e-4, 1e-3]}
    labeller = Labeller("mp", graph=mine, tune=tune).fit(*load_wine(return_X_y=True), fraction=0.3)
    chosen = labeller.report_.findings["chosen"]["graph.n_neighbors"]
    assert calls in ([8, 12], [8, 12, 8]) and calls[-1] == chosen


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"graph": "mutual"}, "mutual_knn"),
        ({"graph": {"graph_function": "radius", "size": 1}}, "radius_graph.*'size'"),
        ({"graph": "radius", "tune": {"graph.one_sided": [0.1, 1]}}, "has no effect"),
    ],
)
def test_wrong_settings_of_a_function_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Labeller("mp", **settings).fit(X, Y)


def test_a_function_is_refused_for_data_that_has_its_own_edges():
    with pytest.raises(InputError, match="has its own edges"):
        Labeller("mp", graph="radius").fit(Dataset.from_arrays(X, Y, edges=knn_graph(X)))


def test_a_users_graph_is_cached_until_its_arguments_or_its_code_change(lab, run):
    lab.write("own_graph.py", OWN)
    lab.write("graph/near.yaml", "name: near\n_target_: own_graph.near\nk: 10\n")
    line = ["dataset=moons", "graph=near", "calibrate=false"]
    first, _ = run(*line)
    run(*line, "seed=1", "method=sq_loss")
    run(*line, "graph.k=12")
    lab.write("own_graph.py", OWN + "# edited\n")
    user_code._hash_module.cache_clear()
    edited, _ = run(*line)
    assert __import__("own_graph").CALLS == [10, 12, 10]
    assert first["user_code"]["graph"] != edited["user_code"]["graph"]
    with pytest.raises(InputError, match=r"graph\.size is not a setting of near"):
        run(*line, "+graph.size=1")


def test_the_command_tunes_an_argument_of_the_function(run):
    result, _ = run("dataset=moons", "graph=radius", "+tune.graph.radius=[0.2,9]")
    assert [row["graph.radius"] for row in result["grid"]] == [0.2, 9]
    assert result["chosen"] == {"graph.radius": 0.2}


@pytest.mark.slow
def test_a_built_in_graph_labels_the_test_speakers_of_timit(run):
    result, _ = run("dataset=timit", "graph=mutual_knn", "fraction=0.2", "calibrate=false")
    assert result["graph"]["degree_max"] <= 10 and result["user_code"] == {}
    assert result["metrics"]["test_accuracy"] > 2 * result["metrics"]["majority_accuracy"]
