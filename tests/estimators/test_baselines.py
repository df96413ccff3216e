"""The named baselines equal their references, and run on every kind of data."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import spsolve
from sklearn import semi_supervised
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from measureprop import InputError, Labeller
from measureprop.datasets.cora import Cora
from measureprop.datasets.small import Digits
from measureprop.estimators import GCN, LabelSpreading
from measureprop.graph import Graph
from measureprop.labelling.defaults import make_method

NEEDS_TORCH = [pytest.mark.slow, pytest.mark.skipif(not find_spec("torch"), reason="needs torch")]
NAMES = ["logistic", "forest", "nearest_neighbor", "pseudo_label", "label_spreading", "laplace"]
BASELINES = [*NAMES, pytest.param("gcn", marks=NEEDS_TORCH)]
X, TRUTH = (part[:600] for part in load_digits(return_X_y=True))
Y = np.where(np.arange(len(X)) < 40, TRUTH, -1)
pytestmark = pytest.mark.filterwarnings("ignore::measureprop.UnreachedWarning")


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("logistic", make_pipeline(StandardScaler(), LogisticRegression())),
        ("forest", RandomForestClassifier(random_state=0)),
        ("nearest_neighbor", KNeighborsClassifier(1)),
    ],
)
def test_a_supervised_baseline_equals_scikit_learns(name, reference):
    ours = make_method(name).set_params(random_state=0).fit(X, Y)
    assert_allclose(ours.predict_proba(X), reference.fit(X[:40], Y[:40]).predict_proba(X))


def test_pseudo_labelling_equals_scikit_learns():
    trainer = semi_supervised.SelfTrainingClassifier(LogisticRegression(max_iter=1000))
    reference = make_pipeline(StandardScaler(), trainer).fit(X, Y)
    ours = make_method("pseudo_label").fit(X, Y)
    assert_allclose(ours.predict_proba(X), reference.predict_proba(X))


def test_label_spreading_equals_scikit_learns_on_the_same_graph():
    ours = LabelSpreading().fit(X, Y)
    weights = ours.graph_.weights.toarray().astype(float)
    reference = semi_supervised.LabelSpreading(lambda *_: weights, alpha=0.9, max_iter=2000)
    assert_allclose(ours.label_distributions_, reference.fit(X, Y).label_distributions_, atol=1e-12)
    assert_array_equal(ours.transduction_, reference.transduction_)


def test_laplace_learning_gives_the_harmonic_solution():
    graph = Graph.build(X, n_neighbors=20)
    weights = graph.weights.astype(float)
    laplacian = sp.csr_array(sp.diags_array(weights.sum(axis=1)) - weights)
    harmonic = spsolve(laplacian[40:, 40:], weights[40:, :40] @ np.eye(10)[Y[:40]])
    ours = make_method("laplace").fit(X, Y, graph=graph)
    assert_allclose(ours.label_distributions_[40:], harmonic, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("labels_per_class", [1, 3, 10])
def test_laplace_learning_is_within_half_a_point_of_graphlearnings(labels_per_class):
    graphlearning = pytest.importorskip("graphlearning")
    labeller = Labeller("laplace", calibrate=False).fit(Digits(), labels_per_class=labels_per_class)
    y, truth = labeller.y_, labeller.dataset_.labels
    peer = graphlearning.ssl.laplace(sp.csr_matrix(labeller.estimator_.graph_.weights, dtype=float))
    is_right = peer.fit_predict(np.flatnonzero(y >= 0), y[y >= 0]) == truth
    assert labeller.score()["test_accuracy"] == pytest.approx(is_right[y < 0].mean(), abs=0.005)


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_saved_baseline_labels_new_rows(name, form, tmp_path):
    labeller = Labeller(name, calibrate=False)
    labeller.fit(form(X[:500]), Y[:500], supervised_baseline=False)
    predicted = Labeller.load(labeller.save(tmp_path / "model")).predict(form(X[500:])).labels
    assert_array_equal(predicted, labeller.predict(form(X[500:])).labels)
    assert np.mean(predicted == TRUTH[500:]) > 0.6


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_labels_test_frames_outside_the_graph(run, name):
    quick = ["dataset=timit", "fraction=0.02", "decoder=min_duration", "supervised_baseline=false"]
    fewer = {"pseudo_label": ["method.n_rounds=1"], "gcn": ["method.n_epochs=50"]}.get(name, [])
    metrics = run(*quick, f"method={name}", *fewer)[0]["metrics"]
    assert metrics["test_accuracy"] > metrics["majority_accuracy"] + 0.05


@pytest.mark.parametrize("name", [*NAMES, "gcn"])
def test_a_baseline_has_a_grid(settings, name):
    assert settings(f"method={name}", "tune=paper").grid


@pytest.mark.slow
def test_the_gcn_is_within_a_point_of_the_published_accuracy_on_cora():
    pytest.importorskip("torch")
    fits = [Labeller("gcn", calibrate=False, random_state=seed).fit(Cora()) for seed in range(5)]
    assert np.mean([fit.score()["test_accuracy"] for fit in fits]) == pytest.approx(0.815, abs=0.01)


def test_the_gcn_says_that_it_needs_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"needs the package torch.*\[gcn\]"):
        GCN(n_neighbors=2).fit(X[:50].tolist(), Y[:50])


@pytest.mark.parametrize(
    "overrides",
    ["logistic method.C=0", "label_spreading method.alpha=1", "forest method.max_features=all"],
)
def test_a_wrong_value_is_refused_before_any_work(settings, overrides):
    with pytest.raises(InputError, match="must be a number"):
        settings(*f"method={overrides}".split())


def test_a_users_file_comes_before_a_baseline_of_the_same_name(lab, settings):
    lab.write("method/forest.yaml", "_target_: sklearn.svm.SVC\nsupervised: true")
    assert type(settings("method=forest").method.estimator).__name__ == "SVC"
