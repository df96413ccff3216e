"""The estimator owns its graph's parameters, and a fitted one reports those that were used."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_wine, make_moons

from measureprop import S3PCM, BestOf, Calibrated, InputError, Labeller, MeasurePropagation
from measureprop.graph import Graph
from measureprop.tables import read_table

WINES = load_wine(as_frame=True).frame
WINES["target"] = WINES.target.where(WINES.index % 4 == 0)
X, Y = WINES.drop(columns="target").to_numpy(), WINES.target.to_numpy()
NAMES = ("covariance", "n_neighbors", "bandwidth", "one_sided")


class Subclass(S3PCM):
    pass


def fit_on_table(method, **settings):
    table = read_table(WINES, label_column="target", holdout=0)
    return Labeller(method, calibrate=False, **settings).fit(table).estimator_


def assert_has_graph(fitted, *values):
    expected = dict(zip(NAMES, values, strict=True))
    assert {name: getattr(fitted, name) for name in NAMES} == expected
    assert abs(fitted.graph_.weights - Graph.build(X, **expected).weights).max() < 1e-4


@pytest.mark.parametrize(
    ("method", "values"),
    [
        (MeasurePropagation(), ("diagonal", 10, "local", 0.2)),
        (MeasurePropagation(covariance="none"), ("none", 10, "local", 0.2)),
        (S3PCM(), ("diagonal", 6, "mean", 1.0)),
        (Subclass(), ("diagonal", 6, "mean", 1.0)),
    ],
    ids=repr,
)
def test_a_table_decides_only_the_parameters_that_are_auto(method, values):
    given = method.get_params()
    assert_has_graph(fit_on_table(method), *values)
    assert method.get_params() == given


def test_auto_is_the_default_of_graph_build_outside_a_labeller():
    fitted = MeasurePropagation().fit(X, Y)
    assert (fitted.graph_.weights != Graph.build(X).weights).nnz == 0


def test_the_labellers_graph_overrides_the_methods_parameters():
    fitted = fit_on_table(S3PCM(one_sided=0.5), graph={"n_neighbors": 9, "one_sided": 0.7})
    assert_has_graph(fitted, "diagonal", 9, "mean", 0.7)


@pytest.mark.parametrize("key", ["n_neighbors", "graph.n_neighbors"])
def test_tuning_overrides_the_labellers_graph(key):
    fitted = fit_on_table(MeasurePropagation(), graph={"n_neighbors": 9}, tune={key: [4]})
    assert_has_graph(fitted, "diagonal", 4, "local", 0.2)


def test_an_unknown_graph_parameter_is_refused():
    with pytest.raises(InputError, match="The graph has no setting 'k'"):
        fit_on_table("mlp", graph={"k": 9})


def test_best_of_passes_its_parameters_to_candidates_that_say_auto():
    best_of = BestOf([MeasurePropagation(one_sided=1.0)], n_neighbors=5, one_sided=0.5)
    assert_has_graph(fit_on_table(best_of), "diagonal", 5, "local", 1.0)
    assert_has_graph(best_of.fit(X, Y).estimator_, "none", 5, "local", 1.0)


def test_calibrated_uses_the_parameters_of_its_estimator():
    fitted = fit_on_table(Calibrated(MeasurePropagation(n_neighbors=5)))
    assert_has_graph(fitted.estimator_, "diagonal", 5, "local", 0.2)


def test_a_labellers_estimator_keeps_the_users_class_names():
    names = np.array(["red", "rose", "white", None])[np.nan_to_num(Y, nan=3).astype(int)]
    labeller = Labeller(MeasurePropagation(class_weight={"rose": 2})).fit(X, names)
    fitted = labeller.estimator_
    assert fitted.classes_.tolist() == ["red", "rose", "white"]
    assert fitted.class_weight == {"red": 1, "rose": 2, "white": 1}
    assert_array_equal(fitted.transduction_, labeller.predict().labels)


def test_candidates_that_differ_only_within_a_large_prior_are_both_compared():
    X, y = make_moons(600, noise=0.05, random_state=0)
    y[30:] = -1
    priors = np.full((2, 600, 2), 0.5)
    priors[1, 300] = 0.9, 0.1
    candidates = [MeasurePropagation(prior=one, n_neighbors=8) for one in priors[[0, 1, 1]]]
    assert BestOf(candidates).fit(X, y).results_["skipped"].notna().tolist() == [False, False, True]
