"""`mean_tol` ends a solve early, and leaves nearly all labels as they would be."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import make_blobs

from measureprop import MeasurePropagation, PoissonLearning, SquaredLossPropagation
from measureprop.estimators.propagation_base import APPROXIMATE_GRAPH_MEAN_TOL
from measureprop.graph import Graph
from measureprop.model_selection import out_of_fold
from measureprop.model_selection.task import FOLD_MEAN_TOL
from measureprop.propagation.cpu.measure_correction import (
    MIN_PRIOR_TO_DEGREE,
    build_measure_hierarchy,
)
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.measure import solve_measures
from measureprop.propagation.problem import Problem
from measureprop.propagation.settling import MAX_SAMPLE_NODES, Settling
from measureprop.utils.checks import InputError

N_ROWS = 5000


@pytest.fixture(scope="module")
def blobs():
    X, y = make_blobs(N_ROWS, n_features=8, centers=4, cluster_std=6.0, random_state=0)
    y[100:] = -1
    return X, y, Graph.build(X)


def compute_strong_nu(graph):
    """Return a nu at which `tol` needs a hierarchy, and `mean_tol` just doesn't."""
    return 1.01 * MIN_PRIOR_TO_DEGREE * MeasurePropagation().mu * graph.stored.mean_degree


@pytest.mark.parametrize(
    "estimator",
    [
        MeasurePropagation(),
        MeasurePropagation(dtype="int16"),
        MeasurePropagation(mu=1e-8, nu=0.0),
        SquaredLossPropagation(),
        PoissonLearning(),
    ],
    ids=repr,
)
def test_it_saves_iterations_and_changes_few_labels(blobs, estimator):
    X, y, graph = blobs
    exact = clone(estimator).fit(X, y, graph=graph)
    early = clone(estimator).set_params(mean_tol=0.03).fit(X, y, graph=graph)
    assert early.converged_ and early.solution_.stopped_on_mean
    assert exact.converged_ and not exact.solution_.stopped_on_mean
    assert early.n_iter_ < 0.8 * exact.n_iter_
    assert np.mean(early.transduction_ != exact.transduction_) < 0.01


@pytest.mark.parametrize(
    "estimator",
    [
        MeasurePropagation(momentum=False, tol=1e-3),
        MeasurePropagation(tol=0, max_iter=30),
        MeasurePropagation(tol=1e-6),
        SquaredLossPropagation(solver="jacobi", tol=1e-3),
    ],
    ids=repr,
)
def test_the_papers_iterations_and_a_lowered_tol_ignore_it(blobs, estimator):
    X, y, graph = blobs
    loose = clone(estimator).set_params(mean_tol=0.5)
    assert loose.fit(X, y, graph=graph).n_iter_ == estimator.fit(X, y, graph=graph).n_iter_


def test_a_strong_prior_needs_no_hierarchy(blobs):
    X, y, graph = blobs
    exact = MeasurePropagation(nu=compute_strong_nu(graph))
    early = clone(exact).set_params(mean_tol=0.03)
    problem = Problem.from_matrices(graph.weights, np.eye(5)[y, :4], None)
    assert build_measure_hierarchy(problem, exact._make_settings(), Workspace())
    assert build_measure_hierarchy(problem, early._make_settings(), Workspace()) is None
    exact.fit(X, y, graph=graph)
    early.fit(X, y, graph=graph)
    assert early.n_iter_ < exact.n_iter_
    assert np.mean(early.transduction_ != exact.transduction_) < 0.01


def test_auto_stops_early_only_on_a_graph_that_lacks_neighbours():
    X, y = make_blobs(N_ROWS, n_features=40, centers=4, cluster_std=15.0, random_state=0)
    y[100:] = -1
    for search, number in ("exact", 0.0), ("approximate", APPROXIMATE_GRAPH_MEAN_TOL):
        graph = Graph.build(X, search=search, random_state=0)
        auto, same, other = (
            MeasurePropagation(mean_tol=tol).fit(X, y, graph=graph).n_iter_
            for tol in ("auto", number, APPROXIMATE_GRAPH_MEAN_TOL - number)
        )
        assert auto == same != other


def test_a_small_graph_is_solved_to_tol(blobs):
    X, y = (part[:MAX_SAMPLE_NODES] for part in blobs[:2])
    early, exact = (MeasurePropagation(mean_tol=tol).fit(X, y) for tol in (0.5, 0.0))
    np.testing.assert_array_equal(early.label_distributions_, exact.label_distributions_)


def test_a_thin_tail_is_reached_before_the_solve_ends(blobs):
    _, y, graph = blobs
    n_tail = 60
    links = np.arange(N_ROWS - 1, N_ROWS + n_tail - 1)
    W = sp.block_diag([graph.weights, sp.csr_array((n_tail, n_tail))], format="csr")
    tail = sp.csr_array((np.full(n_tail, 0.1), (links, links + 1)), shape=W.shape)
    model = MeasurePropagation(affinity="precomputed", nu=2e-3, mean_tol=0.1)
    model.fit(W + tail + tail.T, np.append(y, np.full(n_tail, -1)))
    assert model.converged_
    assert not model.unreached_.any()


def test_the_result_is_the_same_at_any_thread_count(blobs):
    X, y, graph = blobs
    one, two = (MeasurePropagation(mean_tol=0.03, n_jobs=n).fit(X, y, graph=graph) for n in (1, 2))
    np.testing.assert_array_equal(one.label_distributions_, two.label_distributions_)


@pytest.mark.parametrize("mean_tol_before", [0.0, 0.03])
def test_it_resumes_a_checkpoint_saved_with_or_without_it(blobs, tmp_path, mean_tol_before):
    _, y, graph = blobs
    problem = Problem.from_matrices(graph.weights, np.eye(5)[y, :4], None)
    settings = MeasurePropagation(nu=compute_strong_nu(graph), mean_tol=0.03)._make_settings()
    workspace = Workspace(checkpoints=tmp_path, checkpoint_seconds=0)

    def interrupt(progress):
        if progress.iteration == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve_measures(
            problem, replace(settings, mean_tol=mean_tol_before), workspace, None, interrupt
        )
    steps, on_disk = [], replace(workspace, folder=tmp_path, n_pieces=2)
    resumed = solve_measures(problem, settings, on_disk, callback=steps.append)
    straight = solve_measures(problem, settings, Workspace())
    assert steps[0].iteration == 6
    assert resumed.converged
    assert np.mean(resumed.labels != straight.labels) < 0.01
    if mean_tol_before:
        np.testing.assert_array_equal(resumed.p, straight.p)


def test_fits_on_folds_stop_early_and_leave_the_estimator_as_it_was(blobs, monkeypatch):
    X, y, graph = blobs
    used, has_settled = set(), Settling.has_settled

    def spy(self, n_iter):
        used.add(self.passes.settings.mean_tol)
        return has_settled(self, n_iter)

    monkeypatch.setattr(Settling, "has_settled", spy)
    estimator = MeasurePropagation()
    out_of_fold(estimator, X, y, graph=graph)
    assert used == {FOLD_MEAN_TOL}
    assert estimator.mean_tol == 0


@pytest.mark.parametrize("mean_tol", [-1, "loose", None])
@pytest.mark.parametrize("fit", [MeasurePropagation.fit, out_of_fold])
def test_an_invalid_value_is_refused(blobs, fit, mean_tol):
    with pytest.raises(InputError, match="mean_tol"):
        fit(MeasurePropagation(mean_tol=mean_tol), *blobs[:2])
