"""Each test here fails if one of the safeguards of threshold dynamics is removed."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from measureprop import PoissonMBO
from measureprop.propagation import threshold
from measureprop.propagation.cpu.linear_steps import LinearSteps
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import PoissonSettings
from measureprop.runtime.threads import Team
from tests.helpers import path_graph
from tests.propagation.optima import one_hot


def fit(W, y, **settings):
    return PoissonMBO(affinity="precomputed", random_state=0, **settings).fit(W, y).transduction_


def label_nodes(n_nodes, classes):
    y = np.full(n_nodes, -1)
    y[list(classes)] = list(classes.values())
    return y


@pytest.fixture
def make_dynamics():
    """Return a function that sets up the rounds on a path, given its labels and class shares."""

    def make(y, proportions):
        problem = Problem.from_matrices(path_graph(len(y)), one_hot(y), None)
        settings = PoissonSettings(tol=0, max_iter=1, dtype="float32")
        steps = LinearSteps(problem, settings, Workspace(), team)
        return threshold.Dynamics(steps, np.array(proportions))

    with Team(1) as team:
        yield make


def test_a_small_graph_gets_seeds_of_every_class(make_dynamics):
    dynamics, halves = (
        make_dynamics(label_nodes(100, {0: 0, 99: 1}), [0.5, 0.5]),
        np.repeat([0, 1], 50),
    )
    is_seed = dynamics.draw_seeds(halves, 0.002, np.random.default_rng(0)) > 1
    assert np.bincount(halves[is_seed], minlength=2).min() >= 3


def test_a_node_far_from_all_seeds_keeps_its_class(make_dynamics):
    dynamics = make_dynamics(label_nodes(2000, {0: 0, 1999: 1}), [0.5, 0.5])
    halves = np.repeat([0, 1], 1000)
    dynamics.diffuse(halves, 8, dynamics.draw_seeds(halves, 0.002, np.random.default_rng(0)))
    assert np.mean(dynamics.threshold(np.zeros(2)) == halves) > 0.99


def test_a_class_without_seeds_gives_finite_weights(make_dynamics):
    dynamics = make_dynamics(label_nodes(2000, {0: 0, 1999: 1}), [0.999, 0.001])
    partition = np.repeat([0, 1], [1999, 1])
    assert np.isfinite(dynamics.draw_seeds(partition, 0.002, np.random.default_rng(0))).all()


def test_swapped_parts_get_the_classes_of_their_labels(make_dynamics):
    dynamics, halves = (
        make_dynamics(label_nodes(100, {0: 0, 99: 1}), [0.5, 0.5]),
        np.repeat([0, 1], 50),
    )
    assert_array_equal(dynamics.match_to_labels(1 - halves), halves)


def test_classes_of_unlike_sizes_never_swap_parts(make_dynamics):
    dynamics = make_dynamics(label_nodes(100, {0: 0, 99: 1}), [0.8, 0.2])
    partition = np.repeat([1, 0], [20, 80])
    assert_array_equal(dynamics.match_to_labels(partition), partition)


def test_parts_are_matched_even_if_one_holds_all_labels(make_dynamics):
    dynamics, halves = (
        make_dynamics(label_nodes(100, {0: 0, 9: 1}), [0.5, 0.5]),
        np.repeat([0, 1], 50),
    )
    assert_array_equal(np.bincount(dynamics.match_to_labels(halves)), [50, 50])


def test_components_whose_labels_all_agree_need_no_rounds():
    W = sp.block_diag([path_graph(5)] * 2, format="csr")
    assert_array_equal(fit(W, label_nodes(10, {0: 0, 5: 1})), np.repeat([0, 1], 5))


def test_classes_whose_shares_are_used_up_elsewhere_divide_a_component_evenly():
    W = sp.block_diag([path_graph(n) for n in (10, 40, 40, 10)], format="csr")
    y = label_nodes(100, {0: 0, 9: 1, 10: 0, 50: 1, 90: 2})
    assert_array_equal(fit(W, y, class_proportions=[0.4, 0.4, 0.2])[:10], np.repeat([0, 1], 5))


def test_a_labelled_node_without_edges_keeps_its_class():
    W = sp.block_diag([path_graph(20), [[0]]], format="csr")
    assert fit(W, label_nodes(21, {0: 0, 19: 1, 20: 1}))[20] == 1
