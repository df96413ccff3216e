"""The solvers' functions against oracles, and the properties that their mathematics promises."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from measureprop import InputError
from measureprop.core.dataset import draw_labelled
from measureprop.datasets.timit import Timit
from measureprop.graph import knn_graph
from measureprop.propagation import measure_propagation, squared_loss
from tests.helpers import (
    few_labels,
    objective,
    path_graph,
    random_problem,
    textbook_iteration,
    weights_of,
)
from tests.speech.encoding import encode

TIGHT = {"dtype": "float64", "tol": 1e-13, "max_iter": 50_000}
PAPER_GRID = [(mu, nu) for mu in (1e-8, 1e-4, 0.01, 0.1) for nu in (1e-8, 1e-6, 1e-4, 0.01, 0.1)]
seeded = settings(max_examples=30, deadline=None, derandomize=True, database=None)
problems = given(
    st.integers(0, 10**6), st.sampled_from([1e-4, 0.1, 10.0]), st.sampled_from([0.0, 1e-4, 0.1])
)


@pytest.mark.parametrize("momentum", [True, False])
@pytest.mark.parametrize("number", range(8))
def test_the_optima_match_a_convex_solvers(oracle, number, momentum):
    problem = oracle["graph_problems"][number]
    n, n_classes, limits = problem["n_nodes"], problem["n_classes"], problem["accuracy"]
    W, R = weights_of(problem["edges"], n), np.zeros((n, n_classes))
    for label in problem["labels"]:
        R[label["node"]] = label["r"]
    shared = {name: problem[name] for name in ("mu", "nu", "prior")} | TIGHT
    s = measure_propagation(W, R, alpha=problem["alpha"], momentum=momentum, **shared)
    constant = 0 if problem["prior"] else problem["nu"] * n * np.log(n_classes)
    assert s.converged
    assert s.objective - constant == pytest.approx(problem["c2"]["value"], abs=limits["atol_value"])
    assert_allclose(s.p, problem["c2"]["p"], rtol=0, atol=limits["atol_prob"])
    assert_allclose(s.q, problem["c2"]["q"], rtol=0, atol=limits["atol_prob"])
    linear = squared_loss(W, R, solver="cg" if momentum else "jacobi", **shared)
    assert linear.converged
    assert_allclose(linear.p, problem["sq_loss"]["p"], rtol=0, atol=limits["atol_sq"])


@seeded
@problems
def test_rows_are_distributions(seed, mu, nu):
    s = measure_propagation(*random_problem(seed), mu=mu, nu=nu)
    for rows in (s.p, s.q):
        assert rows.dtype == np.float32
        assert rows.min() >= 0
        assert_allclose(rows.sum(axis=1), 1, atol=1e-6)


@seeded
@problems
def test_plain_iteration_never_raises_the_objective(seed, mu, nu):
    steps = []
    measure_propagation(
        *random_problem(seed),
        mu=mu,
        nu=nu,
        momentum=False,
        dtype="float64",
        tol=0,
        max_iter=30,
        callback=steps.append,
    )
    assert [step.iteration for step in steps] == list(range(1, 31))
    assert np.diff([step.objective for step in steps]).max() < 1e-12


@seeded
@problems
def test_certificate_bounds_the_true_gap(seed, mu, nu):
    W, R = random_problem(seed)
    minimum = measure_propagation(W, R, mu=mu, nu=nu, **TIGHT).objective
    steps = []
    measure_propagation(
        W, R, mu=mu, nu=nu, dtype="float64", tol=0, max_iter=20, callback=steps.append
    )
    steps += [measure_propagation(W, R, mu=mu, nu=nu, max_iter=n) for n in (1, 5, 1000)]
    for step in steps:
        assert -1e-11 <= step.objective - minimum <= step.gap + 1e-11


@seeded
@problems
def test_permuting_nodes_permutes_the_answer(seed, mu, nu):
    W, R = random_problem(seed)
    order, options = np.random.default_rng(seed).permutation(len(R)), {"mu": mu, "nu": nu, **TIGHT}
    assert_allclose(
        measure_propagation(W[order][:, order], R[order], **options).p,
        measure_propagation(W, R, **options).p[order],
        atol=1e-8,
    )


@pytest.mark.parametrize(
    ("n_classes", "dtype", "atol"),
    [(3, "float64", 1e-13), (10, "float32", 2e-6), (70, "float32", 2e-6), (10, "int16", 1e-3)],
)
@pytest.mark.parametrize("per_node", [False, True])
def test_plain_iteration_matches_the_papers_formulas(n_classes, dtype, atol, per_node):
    W, R = random_problem(1, n=90, n_classes=n_classes)
    prior = (
        np.random.default_rng(0).dirichlet(np.ones(n_classes), 90)
        if per_node
        else np.full(n_classes, 1 / n_classes)
    )
    s = measure_propagation(
        W,
        sp.csr_array(R),
        mu=0.3,
        nu=0.05,
        prior=prior,
        momentum=False,
        tol=0,
        max_iter=4,
        dtype=dtype,
    )
    p, q = textbook_iteration(W, R, 0.3, 0.05, prior, 4)
    assert (s.n_iter, s.converged) == (4, False)
    assert_allclose(s.p, p, atol=atol)
    assert_allclose(s.q, q, atol=atol)
    assert s.objective == pytest.approx(objective(W, R, p, q, 0.3, 0.05, prior), rel=10 * atol)


@pytest.mark.parametrize("solver", [measure_propagation, squared_loss])
def test_results_are_identical_at_any_thread_count_and_from_concurrent_callers(solver):
    W, R = random_problem(0, n=20_000, density=4e-4)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda n: solver(W, R, n_threads=n, max_iter=40).p, (1, 2, 3, 16)))
    for answer in answers[1:]:
        assert_array_equal(answer, answers[0])
    for schedule in ("even", "interleaved"):
        solution = solver(W, R, n_threads=3, max_iter=40, schedule=schedule)
        assert_allclose(solution.p, answers[0], atol=1e-6)


@pytest.mark.parametrize("data", ["digits", pytest.param("timit", marks=pytest.mark.slow)])
def test_float32_converges_to_float64s_labels_on_the_papers_grid(data, context):
    if data == "digits":
        X, truth = load_digits(return_X_y=True)
        W, rows = knn_graph(X), np.flatnonzero(few_labels(truth, 3) >= 0)
    else:
        dataset = encode(Timit(), context)
        W, truth = knn_graph(dataset.rows, covariance="diagonal", metric="cosine"), dataset.labels
        rows = draw_labelled(dataset, fraction=0.05, labels_per_class=None, seed=0)
    R = sp.csr_array((np.ones(len(rows)), (rows, truth[rows])), shape=(len(truth), truth.max() + 1))
    # The benchmark `precision` has TIMIT's whole grid.
    for mu, nu in PAPER_GRID if data == "digits" else list(PAPER_GRID)[::6]:
        quick = measure_propagation(W, R, mu=mu, nu=nu)
        tight = measure_propagation(W, R, mu=mu, nu=nu, dtype="float64", tol=1e-6, max_iter=5000)
        assert quick.converged and tight.converged, (mu, nu)
        assert np.mean(quick.labels != tight.labels) <= 0.002, (mu, nu)


@pytest.mark.parametrize("solver", [measure_propagation, squared_loss])
def test_a_signal_that_underflows_is_recovered_or_reported(solver):
    def solve(n):
        R = np.zeros((n, 2))
        R[0, 0] = R[-1, 1] = 1
        return solver(path_graph(n), R, mu=1e-8, nu=0.1)

    short, long = solve(41), solve(400)
    assert short.converged and not short.unreached.any()  # The middle node is a tie.
    assert_array_equal(np.delete(short.labels, 20), np.repeat([0, 1], 20))
    assert not long.converged and long.unreached[200] and not long.unreached[5]


@pytest.mark.parametrize("solver", [measure_propagation, squared_loss])
def test_a_branch_behind_an_exact_tie_is_reached(solver):
    W = weights_of([(0, 2, 1), (1, 2, 1), (2, 3, 1), (3, 4, 1), (4, 5, 1)], 6)
    s = solver(W, np.eye(6, 2))
    assert s.converged and not s.unreached.any()
    assert_allclose(s.p[2:], 0.5, atol=1e-6)


def test_a_warm_start_saves_iterations_and_forgets_old_labels():
    W, R = random_problem(3)
    cold = measure_propagation(W, R, nu=0)
    warm = measure_propagation(W, R, nu=0, init=measure_propagation(W, R, nu=1e-5))
    assert warm.n_iter < cold.n_iter
    assert_allclose(warm.p, cold.p, atol=1e-3)
    two = sp.block_diag([W, W], format="csr")
    moved = measure_propagation(
        two, np.vstack([0 * R, R]), nu=0, init=measure_propagation(two, np.vstack([R, R]))
    )
    assert_allclose(moved.p[:40], 1 / 3)


def test_stopping_on_the_gap_gives_a_small_gap():
    s = measure_propagation(*random_problem(0), stop="gap", dtype="float64", tol=1e-8)
    assert s.converged and s.gap < 1e-7 * s.objective


def test_weights_far_below_float32s_range_give_the_same_answer():
    W, R = random_problem(2)
    assert_allclose(
        measure_propagation(W * 1e-60, R, mu=1e59, alpha=1e-60).p,
        measure_propagation(W, R, mu=0.1).p,
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mu": 0}, "mu must"),
        ({"nu": float("nan")}, "nu must"),
        ({"dtype": "float16"}, "dtype must"),
        ({"stop": "gap"}, "float64"),
        ({"prior": [1, 0, 0]}, "strictly positive"),
        ({"prior": [0.5, 0.5]}, "shape"),
        ({"n_threads": 0}, "threads"),
        ({"R": np.zeros((40, 3))}, "no labelled"),
        ({"R": np.ones((40, 3))}, "sum to 1"),
        ({"R": np.eye(3)}, "3 rows"),
    ],
)
def test_bad_input_raises_an_error_that_names_the_cause(change, cause):
    W, R = random_problem(0)
    with pytest.raises(InputError, match=cause):
        measure_propagation(**{"W": W, "R": R, **change})
