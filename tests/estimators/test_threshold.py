"""`PoissonMBO`: its accuracy, its class sizes, and its independence of threads and disk."""

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from measureprop import PoissonLearning, PoissonMBO, Runtime
from measureprop.graph import Graph
from tests.helpers import few_labels, path_graph

X, TRUTH = load_digits(return_X_y=True)


def test_mbo_beats_poisson_learning_with_one_label_for_each_class():
    graph = Graph.build(X)
    means = [
        np.mean(
            [
                model.fit(X, few_labels(TRUTH, 1, seed), graph=graph).transduction_ == TRUTH
                for seed in range(6)
            ]
        )
        for model in (PoissonLearning(), PoissonMBO(random_state=0))
    ]
    assert means[1] > means[0] + 0.01


def test_sizes_default_to_those_of_the_labels():
    y = np.full(100, -1)
    y[[0, 1, 2, 99]] = 0, 0, 0, 1
    model = PoissonMBO(affinity="precomputed", random_state=0).fit(path_graph(100), y)
    assert_allclose(model.class_proportions_, [0.75, 0.25])
    assert_allclose(model.transduction_.sum(), 25, atol=2)


def test_a_component_whose_labels_agree_keeps_their_class():
    W = sp.block_diag([path_graph(60), path_graph(40)], format="csr")
    y = np.full(100, -1)
    y[[0, 59, 60]] = 0, 1, 2
    model = PoissonMBO(affinity="precomputed", class_proportions=[20, 40, 40], random_state=0)
    assert_allclose(model.fit(W, y).transduction_[:60].sum(), 40, atol=1)
    assert (model.transduction_[60:] == 2).all()


def test_threads_and_disk_change_no_label(tmp_path):
    model, y = PoissonMBO(n_starts=3, n_rounds=6, random_state=0), few_labels(TRUTH, 1)
    graph = Graph.build(X)
    alone = model.fit(X, y, graph=graph, runtime=Runtime(threads=1)).transduction_
    for runtime in Runtime(threads=2), Runtime(memory_limit="400KB", scratch_dir=tmp_path):
        assert_array_equal(model.fit(X, y, graph=graph, runtime=runtime).transduction_, alone)
