"""Each test here fails if one of the solvers' safeguards is removed.

Most inputs were found by a random search over the graphs of `optima`, with the safeguard disabled.
"""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from measureprop import MeasurePropagation, PoissonLearning, SquaredLossPropagation
from measureprop.propagation import alternation, measure_propagation, squared_loss
from measureprop.propagation.chebyshev import Chebyshev
from measureprop.propagation.cpu import multilevel
from measureprop.propagation.cpu.conjugate_gradients import (
    ConjugateGradients,
    build_linear_hierarchy,
)
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.problem import Problem
from tests.helpers import path_graph, random_problem
from tests.propagation import optima
from tests.propagation.optima import draw_problem, one_hot

pytestmark = pytest.mark.filterwarnings("ignore::measureprop.UnreachedWarning")
BOTH_SOLVERS = pytest.mark.parametrize("solver", [measure_propagation, squared_loss])


def draw(graph, seed, n_labels):
    W, y = draw_problem(getattr(optima, graph), seed, n_labels)
    return W, one_hot(y, 3)


def label_ends(n_nodes):
    R = np.zeros((n_nodes, 2))
    R[0, 0] = R[-1, 1] = 1
    return R


def solve_within(max_passes, solver, W, R, /, **settings):
    """Solve, and check convergence within `max_passes`, which includes any repeat in float64."""
    passes = []
    solution = solver(W, R, callback=passes.append, n_threads=1, **settings)
    assert solution.converged
    assert len(passes) <= max_passes
    return solution


class Case:
    """A problem, the passes within which it must converge, and the solver's settings."""

    def __init__(self, graph, seed, n_labels, *, within, float64_fits=True, **settings):
        self.problem = graph, seed, n_labels
        self.max_passes = within
        self.float64_fits = float64_fits
        self.settings = settings

    def check(self, solver, monkeypatch):
        monkeypatch.setattr(Workspace, "may_use_float64", self.float64_fits)
        solution = solve_within(self.max_passes, solver, *draw(*self.problem), **self.settings)
        assert np.isfinite(solution.p).all()


# Each limit is at least a fifth above the passes that its case needs with all safeguards.
MEASURE_CASES = {
    # alternation.py
    "initial plain passes": Case("with_outliers", 80, 120, within=10, mu=1e-8, nu=0.1, alpha=0.01),
    "plain steps under a dominant prior": Case("chain", 15, 6, within=50, mu=1e-8, nu=0.1),
    "no plain steps under dominant self-loops": Case(
        "light_band", 13, 120, within=210, nu=0.01, tol=1e-8
    ),
    "noise level above rounding": Case("expander", 30, 120, within=245, tol=1e-8),
    "noise level tied to tol": Case(
        "with_outliers", 19, 1, within=165, mu=1e-45, nu=0, dtype="float64", float64_fits=False
    ),
    "noise level below a hidden error": Case(
        "extreme_nodes", 44, 3, within=120, mu=1e-8, nu=0.1, alpha=100
    ),
    "no momentum for much stronger rows": Case(
        "extreme_nodes", 44, 3, within=120, mu=1e-8, nu=0.1, alpha=100
    ),
    "no adaptation to noise": Case(
        "heavy_chain", 48, 6, within=125, mu=1e-4, nu=1e-8, alpha=100, dtype="int16"
    ),
    "float64 after a stall": Case("expander", 30, 120, within=245, tol=1e-8),
    "periodic plain passes in int16": Case(
        "heavy_chain", 56, 1, within=65, mu=1e-8, nu=0, alpha=0, dtype="int16", float64_fits=False
    ),
    "damping of a few oscillating rows": Case(
        "with_isolated", 84, 30, within=95, mu=1e-45, nu=0, alpha=100, tol=0.001
    ),
    "damping of a few oscillating rows in int16": Case(
        "with_outliers", 64, 30, within=65, mu=0.01, nu=0, alpha=0.01, dtype="int16"
    ),
    "no damping of small changes": Case(
        "star", 75, 3, within=195, mu=1e-4, alpha=0, dtype="float64"
    ),
    # chebyshev.py
    "cap on the first eigenvalue estimate": Case(
        "unit_chain", 35, 6, within=120, mu=1e-4, nu=0.01, alpha=0
    ),
    "lower estimate after slow progress": Case("star", 97, 30, within=55, mu=1, nu=0),
    "limit on the estimate's drop": Case(
        "light_band", 65, 3, within=240, mu=0.1, nu=1e-8, dtype="float64"
    ),
    "damping after poor progress": Case(
        "chain", 41, 6, within=300, nu=1e-6, alpha=100, dtype="float64"
    ),
    "damping after growth": Case("tree_with_hubs", 58, 3, within=130, mu=1000, alpha=100),
    "minimum review period": Case("uneven_chain", 35, 3, within=155, mu=1e-8, nu=0, dtype="int16"),
    # hierarchy.py, multilevel.py and cycle.py
    "strength of connection": Case("extreme_nodes", 44, 3, within=120, mu=1e-8, nu=0.1, alpha=100),
    "minimum conductance": Case(
        "scaled_nodes", 25, 6, within=45, mu=1000, alpha=100, dtype="float64"
    ),
    "diagonal terms bounded by the degree": Case(
        "extreme_nodes", 44, 3, within=120, mu=1e-8, nu=0.1, alpha=100
    ),
    "no aggregates in unlabelled components": Case(
        "islands", 36, 3, within=30, mu=0.1, nu=1e-8, dtype="int16", tol=1e-8
    ),
    "larger coarse diagonal terms": Case(
        "unit_chain", 35, 6, within=120, mu=1e-4, nu=0.01, alpha=0
    ),
    # measure_correction.py
    "double cover for weak self-loops": Case(
        "extreme_nodes", 44, 3, within=120, mu=1e-8, nu=0.1, alpha=100
    ),
    "floor on densities": Case("bridged_islands", 7, 1, within=75, alpha=0.01, dtype="float64"),
    "bound on the correction": Case("expander", 58, 1, within=30, mu=1e-8, nu=0, dtype="int16"),
    "no correction from underflowed rows": Case(
        "vanishing_bridges", 96, 6, within=35, nu=1e-6, alpha=0, float64_fits=False
    ),
    "no correction from much stronger rows": Case(
        "extreme_nodes", 44, 3, within=120, mu=1e-8, nu=0.1, alpha=100
    ),
    "correction's tolerance above underflow": Case(
        "with_outliers", 8, 6, within=70, mu=1e-8, nu=0.1, alpha=0.01, dtype="int16", tol=1e-8
    ),
    "correction's tolerance above rounding": Case("scaled_nodes", 1, 1, within=100, alpha=0),
    # momentum_kernels.py
    "step size for each node": Case(
        "bridged_islands", 90, 6, within=95, nu=1e-6, alpha=100, dtype="int16"
    ),
    "cap on a node's step size": Case(
        "with_outliers", 91, 6, within=95, mu=1, nu=0, alpha=100, float64_fits=False
    ),
    "prolongator scaled by the prior": Case(
        "extreme_nodes", 44, 3, within=120, mu=1e-8, nu=0.1, alpha=100
    ),
    "prolongator scaled by the label": Case("tree_with_hubs", 39, 3, within=75),
    "floor on a labelled node's weight": Case(
        "scaled_nodes", 33, 120, within=25, mu=1e-45, nu=0, alpha=0.01
    ),
    "cap on a node's volume": Case("islands", 45, 3, within=45, mu=1e-45, nu=0),
    "bound on the extrapolation": Case("star", 16, 6, within=75, alpha=100, dtype="float64"),
    "bound on log q": Case("scaled_nodes", 33, 120, within=25, mu=1e-45, nu=0, alpha=0.01),
    "residual without the mean step": Case("star", 97, 30, within=55, mu=1, nu=0),
    "rare classes discounted in the norm": Case(
        "light_band", 96, 3, within=240, nu=1e-6, dtype="float64", tol=1e-8
    ),
    # measure_kernels.py
    "exp for peaked rows": Case("shuffled_grid", 2, 120, within=30, mu=1e-8, nu=0, alpha=0.01),
    "floor on q": Case("islands", 4, 6, within=35, mu=1e-8, nu=0, alpha=0.01, dtype="int16"),
    "floor on a labelled node's q": Case(
        "scaled_nodes", 33, 120, within=25, mu=1e-45, nu=0, alpha=0.01
    ),
    "offset of a weak label": Case("unit_chain", 56, 6, within=55, mu=1e12, dtype="float64"),
    "no momentum for rows at the noise level": Case(
        "light_band", 51, 3, within=195, mu=0.1, nu=1e-8, dtype="float64"
    ),
    "momentum while the last move was large": Case(
        "star", 16, 6, within=75, alpha=100, dtype="float64"
    ),
    "cap on the signal in the noise test": Case(
        "bridged_islands", 7, 1, within=75, alpha=0.01, dtype="float64"
    ),
    "tolerance above underflow": Case(
        "vanishing_bridges", 37, 6, within=10, mu=1e-4, nu=0.01, dtype="int16"
    ),
    "tolerance above rounding": Case("with_outliers", 9, 1, within=150, mu=1e-4, nu=1e-8),
    "tolerance relative to the neighbours": Case(
        "scaled_nodes", 26, 30, within=115, mu=1, nu=0, alpha=0.01
    ),
}
LINEAR_CASES = {
    "tolerance above rounding": Case(
        "with_outliers", 98, 120, within=15, mu=1e-4, nu=0.01, tol=1e-8
    ),
    "tolerance above underflow": Case("light_band", 97, 3, within=110),
    "tolerance relative to the neighbours": Case(
        "shuffled_grid", 64, 120, within=30, mu=1e-4, nu=1e-8
    ),
    "restart when the residual is rounding": Case("uneven_chain", 72, 6, within=120, nu=0.01),
    "restart without much stronger rows": Case("unit_chain", 35, 6, within=90, mu=1e-4, nu=0.01),
    "rescaled residual": Case("unit_chain", 35, 6, within=90, mu=1e-4, nu=0.01),
    "prolongator scaled by the diagonal term": Case("star", 97, 30, within=10, mu=1, nu=0),
    "Jacobi's tolerance above underflow": Case(
        "light_band", 1, 30, within=25, mu=1e-4, nu=0.01, solver="jacobi", dtype="int16"
    ),
    "Jacobi's tolerance relative to the neighbours": Case(
        "expander", 73, 6, within=100, mu=1e12, solver="jacobi", dtype="float64"
    ),
}


@pytest.mark.parametrize("safeguard", MEASURE_CASES)
def test_measure_propagation_converges_in_time_thanks_to(safeguard, monkeypatch):
    MEASURE_CASES[safeguard].check(measure_propagation, monkeypatch)


@pytest.mark.parametrize("safeguard", LINEAR_CASES)
def test_squared_loss_converges_in_time_thanks_to(safeguard, monkeypatch):
    LINEAR_CASES[safeguard].check(squared_loss, monkeypatch)


@BOTH_SOLVERS
def test_a_warm_start_with_tiny_steps_but_a_large_error_is_not_taken_for_converged(solver):
    W, R = draw("islands", 0, 0)
    R[0, 0] = R[-1, 1] = 1
    ends = np.arange(29, 239, 30)
    before, after = (
        W + optima.connect(ends, ends + 1, 1e-3 * 2.0 ** (k * ends // 60)) for k in (0, 1)
    )
    settings = {"mu": 1, "nu": 0, "dtype": "float64", "tol": 1e-3}
    warm = solver(after, R, init=solver(before, R, **settings), **settings)
    assert_allclose(warm.p, solver(after, R, **settings).p, atol=0.01)


def test_an_accelerated_solve_ends_with_a_plain_step_and_so_a_small_gap():
    solution = measure_propagation(*draw("star", 69, 3), alpha=0.01, tol=1e-3)
    assert solution.gap < 0.015 * solution.objective


def test_a_heavy_part_is_accelerated_although_the_prior_dominates_on_average():
    W = sp.block_diag([1e4 * path_graph(100), sp.csr_array((30_000, 30_000))], format="csr")
    R = np.vstack([label_ends(100), np.zeros((30_000, 2))])
    solve_within(150, measure_propagation, W, R, mu=1e-3, nu=0.25, tol=1e-7, dtype="float64")


@BOTH_SOLVERS
def test_the_plain_iterations_do_not_stop_early_where_the_graph_outweighs_the_labels(solver):
    W, R = draw("expander", 0, 4)
    plain = {"momentum": False} if solver is measure_propagation else {"solver": "jacobi"}
    assert not solver(W, R, mu=1e3, nu=0, tol=1e-2, **plain).converged


def test_a_tightened_tolerance_is_not_met_by_steps_that_round_to_zero():
    W, R = path_graph(3), np.array([[1, 0], [0, 0], [0, 0]])
    solution = squared_loss(W, R, mu=1e4, nu=0, solver="jacobi", max_iter=10)
    assert solution.values.storage == "float64"


def test_a_tightened_tolerance_can_still_be_met_in_float64():
    solve_within(200, squared_loss, *draw("expander", 73, 6), mu=1e12, solver="jacobi")


@BOTH_SOLVERS
def test_tol_zero_runs_every_iteration_in_int16(solver):
    plain = {"momentum": False} if solver is measure_propagation else {"solver": "jacobi"}
    assert solver(*random_problem(0), nu=1, tol=0, max_iter=50, dtype="int16", **plain).n_iter == 50


@BOTH_SOLVERS
@pytest.mark.parametrize("nu", [0, 1e-4])
def test_a_node_without_any_weight_keeps_the_prior(solver, nu):
    W, R = sp.block_diag([path_graph(5), [[0]]]), np.vstack([label_ends(5), [0, 0]])
    no_loops = {"alpha": 0} if solver is measure_propagation else {}
    solution = solve_within(50, solver, W, R, nu=nu, **no_loops)
    assert np.isfinite(solution.p).all()
    assert_array_equal(solution.p[5], 0.5)


def test_a_labelled_node_without_any_weight_keeps_a_finite_objective():
    W, R = sp.block_diag([path_graph(5), [[0]]]), np.vstack([label_ends(5), [1, 0]])
    solution = solve_within(50, measure_propagation, W, R, alpha=0)
    assert np.isfinite(solution.objective) and solution.gap < 0.01 * solution.objective
    assert np.isfinite(solution.q).all()


def test_a_node_with_a_long_step_size_meets_a_tighter_tolerance():
    W, R = draw("light_band", 37, 30)
    loose, tight = (
        measure_propagation(W, R, mu=0.1, nu=1e-8, alpha=100, tol=tol) for tol in (1e-3, 1e-6)
    )
    assert_allclose(loose.p, tight.p, atol=1e-4)


def test_conjugate_gradients_recover_from_a_breakdown(monkeypatch):
    advance, iterations = ConjugateGradients.advance, itertools.count()

    def advance_with_one_zero_direction(state):
        state.arrays["direction"] *= next(iterations) != 2
        return advance(state)

    expected = squared_loss(*random_problem(0)).p
    monkeypatch.setattr(ConjugateGradients, "advance", advance_with_one_zero_direction)
    assert_allclose(solve_within(100, squared_loss, *random_problem(0)).p, expected, atol=1e-4)


def test_the_estimated_eigenvalue_stays_above_what_the_prior_guarantees():
    chebyshev = Chebyshev(prior_share=0.2, labelled_share=0, aggregate_size=10)
    for norm in 0.9999 ** np.arange(200):
        chebyshev.advance()
        chebyshev.observe(norm, alignment=1)
    assert chebyshev.min_eigenvalue == 0.1


def test_int16_gives_way_to_float64_where_its_rounding_would_hide_an_error():
    W, R = draw("scaled_nodes", 83, 6)
    narrow = measure_propagation(W, R, mu=0.1, nu=1e-8, dtype="int16")
    tight = measure_propagation(W, R, mu=0.1, nu=1e-8, dtype="float64", tol=1e-9)
    assert_allclose(narrow.p, tight.p, atol=1e-3)


def test_a_single_weakly_attached_node_takes_its_neighbours_distribution():
    W = sp.diags_array([np.append(np.ones(48), 1e-9)] * 2, offsets=[1, -1])
    solution = solve_within(
        200, measure_propagation, W, np.pad(label_ends(49), [(0, 1), (0, 0)]), nu=0
    )
    assert_allclose(solution.p[49], solution.q[48], atol=0.05)


def test_capping_mu_keeps_the_weight_of_the_self_loops():
    W, R = sp.block_diag([1e25 * path_graph(30), [[0]]]), np.vstack([label_ends(30), [1, 0]])
    assert measure_propagation(W, R).p[30, 0] > 0.99


def test_conjugate_gradients_restart_although_a_tied_row_stays_unconverged():
    n_isolated = 3000  # These nodes bring the tied row's share of all rows under the limit.
    W = sp.block_diag([path_graph(201), sp.csr_array((n_isolated, n_isolated))])
    R = np.pad(label_ends(201), [(0, n_isolated), (0, 0)])
    solve_within(65, squared_loss, W, R, mu=1, nu=0, dtype="float64")


def test_conjugate_gradients_do_not_restart_at_once_where_few_rows_have_work_to_do():
    n_isolated = 100_000
    W = sp.block_diag([path_graph(90), sp.csr_array((n_isolated, n_isolated))])
    solve_within(60, squared_loss, W, np.pad(label_ends(90), [(0, n_isolated), (0, 0)]), mu=1, nu=0)


def test_a_fading_signal_is_flushed_to_zero_before_it_becomes_subnormal():
    solution = measure_propagation(
        path_graph(400), label_ends(400), mu=1e-4, nu=0.1, dtype="float64"
    )
    values = np.abs(solution.values[:])
    assert values.min() == 0 and values[values > 0].min() > 1e-300


def test_the_first_level_keeps_to_its_memory_budget_on_many_separate_clusters(monkeypatch):
    monkeypatch.setattr(multilevel, "MIN_MEMORY", 0)
    weights = np.where(np.arange(5999) % 4 == 3, 0.01, 1)
    W = sp.diags_array([weights, weights], offsets=[1, -1])
    problem = Problem.from_matrices(W, label_ends(6000), None)
    assert build_linear_hierarchy(problem, Workspace()).n_aggregates <= 750


@pytest.fixture
def as_if_large(monkeypatch):
    """Give a small graph the looser tolerance of a large one."""
    monkeypatch.setattr(alternation, "STRICT_NODES", 1)


def test_a_looser_tolerance_does_not_end_a_solve_while_labels_still_change(as_if_large):
    W, R = draw("unit_chain", 56, 6)
    loose, tight = (measure_propagation(W, R, mu=1e12, tol=tol).labels for tol in (1e-5, 1e-10))
    assert_array_equal(loose, tight)


def test_a_slowly_converging_solve_keeps_a_strict_tolerance(as_if_large):
    W, R = draw("light_band", 20, 6)
    loose, tight = (measure_propagation(W, R, mu=0.1, nu=1e-8, tol=tol).p for tol in (1e-5, 1e-10))
    assert_allclose(loose, tight, atol=5e-4)


@BOTH_SOLVERS
def test_a_single_class_is_not_reported_as_unreached(solver):
    solution = solver(path_graph(9), np.eye(9, 1), tol=0, max_iter=1)
    assert not solution.unreached.any()


@BOTH_SOLVERS
def test_zeros_beyond_the_front_of_an_unfinished_solve_are_not_taken_for_ties(solver):
    plain = {"momentum": False} if solver is measure_propagation else {"solver": "jacobi"}
    assert solver(path_graph(50), label_ends(50), max_iter=2, **plain).unreached[10:40].all()


def test_a_zero_in_a_nodes_prior_does_not_rule_out_the_class():
    R, prior = np.array([[1, 0], [0, 0], [1, 0]]), [[0.5, 0.5], [0, 1], [0.5, 0.5]]
    assert solve_within(50, measure_propagation, path_graph(3), R, prior=prior).p[1, 0] > 0.9


@pytest.mark.parametrize("kind", [MeasurePropagation, SquaredLossPropagation])
def test_probabilities_are_non_negative_and_log_odds_finite_where_a_class_vanishes(kind):
    model = kind(affinity="precomputed", mu=1e-8, nu=0).fit(*draw_problem(optima.islands, 0, 6))
    assert model.posterior_.probabilities().min() >= 0
    assert model.posterior_.log_odds().min() >= np.log(1e-11)


def test_the_log_odds_of_a_labelled_outliers_huge_potential_are_bounded():
    W = sp.diags_array([np.append(np.ones(48), 1e-4)] * 2, offsets=[1, -1])
    model = PoissonLearning(affinity="precomputed").fit(W, [0, *[-1] * 48, 1])
    assert model.posterior_.log_odds().min() >= np.log(1e-11)


@pytest.mark.parametrize(
    ("seed", "n_labels", "min_accuracy"),
    [pytest.param(14, 100, 0.8, id="sign test"), pytest.param(3, 20, 0.55, id="count of labels")],
)
def test_harmful_balancing_of_potentials_is_rejected_by_the(seed, n_labels, min_accuracy):
    X, truth = make_blobs([300, 70, 30], cluster_std=3, random_state=seed)
    model = PoissonLearning().fit(X, np.where(np.arange(400) < n_labels, truth, -1))
    assert np.mean(model.transduction_ == truth) > min_accuracy


@pytest.mark.parametrize("y", [[0, -1, -1, 1], [0, 0, 0, 1]])
def test_class_mass_normalisation_allows_a_class_without_mass_among_the_unlabelled(y):
    W = sp.block_diag([path_graph(3), [[0]]])
    model = SquaredLossPropagation(
        affinity="precomputed", nu=0, mu=1e-9, class_mass_normalization=True
    )
    assert np.isfinite(model.fit(W, y).label_distributions_).all()


def test_poisson_learning_gives_a_component_whose_labels_all_agree_their_class():
    W, y = sp.block_diag([path_graph(3)] * 2), [0, -1, -1, 1, -1, 1]
    model = PoissonLearning(affinity="precomputed").fit(W, y)
    assert model.converged_
    assert_array_equal(model.label_distributions_.argmax(axis=1), [0, 0, 0, 1, 1, 1])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("n_edges", [0, 2])
def test_poisson_learning_does_not_divide_by_the_degree_of_isolated_nodes(n_edges):
    W = sp.block_diag([path_graph(3) * bool(n_edges), [[0]]])
    model = PoissonLearning(affinity="precomputed").fit(W, [0, -1, 1, 1])
    assert_array_equal(model.label_distributions_[[0, 2, 3]].argmax(axis=1), [0, 1, 1])


def test_a_graph_without_edges_or_prior_keeps_its_labels():
    assert_array_equal(measure_propagation(np.zeros((2, 2)), np.eye(2), nu=0).labels, [0, 1])


def test_a_step_of_norm_zero_is_damped_without_a_division_by_zero():
    chebyshev = Chebyshev(prior_share=0, labelled_share=0, aggregate_size=10)
    for norm in 1.0, 0.0:
        chebyshev.observe(norm, alignment=0.0)
    assert chebyshev.damping > 1


def test_rounding_does_not_make_an_objective_of_zero_negative():
    for n_nodes in range(2, 12):
        R = np.tile([0.5, 0.5, 0], (n_nodes, 1))
        solution = measure_propagation(path_graph(n_nodes), R, nu=0, dtype="float64", tol=1e-13)
        assert 0 <= solution.objective < 1e-12


def test_the_gap_of_an_unfinished_solve_does_not_exceed_the_objective():
    for n_nodes in range(2, 12):
        R = np.pad([[0.7, 0.2, 0.1]], [(0, n_nodes - 1), (0, 0)])
        solution = measure_propagation(path_graph(n_nodes), R, nu=0, max_iter=1)
        assert 0 < solution.gap <= solution.objective


def test_a_warm_start_in_int16_allows_rows_of_zeros():
    W, R = sp.block_diag([path_graph(5), [[0]]]), np.vstack([label_ends(5), [0, 0]])
    with np.errstate(invalid="raise"):
        warm = measure_propagation(W, R, dtype="int16", init=measure_propagation(W, R))
    assert_array_equal(warm.p[5], 0.5)
