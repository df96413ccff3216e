"""The solvers as functions of a weight matrix and label distributions."""

from numpy.typing import ArrayLike, DTypeLike

from measureprop.core.rows import MatrixLike
from measureprop.propagation.cpu.preparing import estimate_footprint, make_workspace
from measureprop.propagation.cpu.workspace import Workspace
from measureprop.propagation.driver import Callback
from measureprop.propagation.linear import solve_squared_loss
from measureprop.propagation.measure import MeasureSolution, solve_measures
from measureprop.propagation.problem import Problem
from measureprop.propagation.settings import MeasureSettings, SolverSettings, SquaredLossSettings
from measureprop.propagation.solution import Solution
from measureprop.runtime.plan import Demand, make_plan
from measureprop.runtime.settings import Runtime, resolve_runtime


def _plan_workspace(
    problem: Problem, settings: SolverSettings, runtime: Runtime, schedule: str
) -> Workspace:
    n_rows, n_classes = problem.labels.shape
    footprint = estimate_footprint(settings, n_classes, node_priors=problem.has_node_priors)
    demand = Demand(
        n_rows=n_rows, n_classes=n_classes, footprint=footprint, n_ranks=runtime.n_ranks
    )
    return make_workspace(runtime, make_plan(demand, runtime.memory_bytes), schedule)


def measure_propagation(
    W: MatrixLike,
    R: MatrixLike,
    *,
    mu: float = 0.01,
    nu: float = 1e-4,
    alpha: float = 1.0,
    prior: ArrayLike | None = None,
    tol: float = 1e-5,
    max_iter: int = 1000,
    dtype: DTypeLike = "float32",
    n_threads: int | None = None,
    momentum: bool = True,
    stop: str = "nodes",
    schedule: str = "blocked",
    init: MeasureSolution | None = None,
    callback: Callback | None = None,
    runtime: Runtime | None = None,
) -> MeasureSolution:
    """Minimise sum KL(r_i||q_i) + mu sum (W + alpha I)_ij KL(p_i||q_j) + nu sum KL(p_i||prior).

    Parameters
    ----------
    W : symmetric sparse matrix of shape (n_nodes, n_nodes)
        Non-negative weights, used as given and in the given order; see `order_nodes`.
    R : array or sparse matrix of shape (n_nodes, n_classes)
        Label distributions. A zero row is unlabelled.
    mu, nu, alpha : float
        The weights of the graph, of the prior, and of each node's edge to itself.
    prior : array of shape (n_classes,) or (n_nodes, n_classes), default uniform
    tol : float
        Stop when every node changes by less than this share of its distance from the prior. With
        `momentum`, a large graph may stop at up to 100 times that, once its labels have stopped
        changing. 0 runs `max_iter` iterations.
    max_iter : int
    dtype : {"float32", "float64", "int16"}
        How the measures are stored. A solve that needs float64 switches to it, if memory allows.
    n_threads : int, default all cores
    momentum : bool
        Accelerate by momentum and a multilevel correction. False gives the paper's plain iteration.
    stop : {"nodes", "gap"}
        "gap" is the paper's test, gap <= tol * objective. It needs float64, and doesn't certify
        labels.
    schedule : {"blocked", "even", "interleaved"}
        How threads share the rows, as in `MeasurePropagation`.
    init : MeasureSolution, optional
        A solution on the same nodes to start from.
    callback : callable, optional
        Called with a `Progress` after each iteration.
    runtime : Runtime, optional
        A memory limit, checkpoints or MPI ranks.

    Examples
    --------
    >>> path = [[0, 2, 0, 0], [2, 0, 1, 0], [0, 1, 0, 2], [0, 0, 2, 0]]
    >>> measure_propagation(path, [[1, 0], [0, 0], [0, 0], [0, 1]]).labels.tolist()
    [0, 0, 1, 1]
    """
    settings = MeasureSettings.from_parameters(locals())
    problem = Problem.from_matrices(W, R, prior)
    workspace = _plan_workspace(problem, settings, resolve_runtime(runtime, n_threads), schedule)
    return solve_measures(problem, settings, workspace, init, callback)


def squared_loss(
    W: MatrixLike,
    R: MatrixLike,
    *,
    mu: float = 0.01,
    nu: float = 1e-4,
    prior: ArrayLike | None = None,
    tol: float = 1e-5,
    max_iter: int = 1000,
    dtype: DTypeLike = "float32",
    n_threads: int | None = None,
    solver: str = "cg",
    schedule: str = "blocked",
    init: Solution | None = None,
    callback: Callback | None = None,
    runtime: Runtime | None = None,
) -> Solution:
    """Minimise sum (p_i - r_i)^2 + mu trace(p' L p) + nu sum (p_i - prior)^2.

    `solver` is "cg" (preconditioned conjugate gradients) or "jacobi" (the paper's iteration).
    The other parameters are those of `measure_propagation`.

    Examples
    --------
    >>> path, labels = [[0, 1, 0], [1, 0, 1], [0, 1, 0]], [[1, 0], [0, 0], [0, 1]]
    >>> squared_loss(path, labels, mu=1, nu=0, dtype="float64").p.round(2).tolist()
    [[0.75, 0.25], [0.5, 0.5], [0.25, 0.75]]
    """
    settings = SquaredLossSettings.from_parameters(locals())
    problem = Problem.from_matrices(W, R, prior)
    workspace = _plan_workspace(problem, settings, resolve_runtime(runtime, n_threads), schedule)
    return solve_squared_loss(problem, settings, workspace, init, callback)
