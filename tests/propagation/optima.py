"""Ill-conditioned test graphs, and reference solutions by dense linear algebra."""

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from tests.helpers import path_graph

N = 240


def connect(first, second, weights, n=N):
    upper = sp.csr_array((weights * (first != second), (first, second)), (n, n))
    return upper + upper.T


def chain(rng):
    return connect(np.arange(N - 1), np.arange(1, N), rng.uniform(0.2, 1, N - 1))


def uneven_chain(rng):
    return connect(np.arange(N - 1), np.arange(1, N), 10 ** rng.uniform(-2, 2, N - 1))


def heavy_chain(rng):
    return chain(rng) * 10 ** rng.uniform(2, 6)


def light_band(rng):
    return (chain(rng) + connect(np.arange(N - 2), np.arange(2, N), rng.random(N - 2))) * 1e-3


def tree_with_hubs(rng):
    parents = (np.arange(1, N) * rng.random(N - 1) ** 3).astype(int)
    return connect(np.arange(1, N), parents, 10 ** rng.uniform(-2, 1, N - 1))


def islands(rng):
    first = np.repeat(np.arange(N), 4)
    return connect(first, first // 30 * 30 + rng.integers(30, size=len(first)), np.ones(len(first)))


def bridged_islands(rng):
    ends = np.arange(29, N - 1, 30)
    return islands(rng) + connect(ends, ends + 1, 10 ** rng.uniform(-7, -1, len(ends)))


def shuffled_grid(rng):
    order = rng.permutation(N)
    return sp.csr_array(sp.kronsum(path_graph(6), path_graph(N // 6)))[order][:, order]


def with_outliers(rng):
    scale = sp.diags_array(np.where(rng.random(N) < 0.02, 1e-4, 1))
    return scale @ shuffled_grid(rng) @ scale


def scaled_nodes(rng):
    scale = sp.diags_array(10 ** rng.uniform(-1.5, 1.5, N))
    return scale @ (islands(rng) + chain(rng)) @ scale


def unit_chain(rng):
    return path_graph(N)


def star(rng):
    return connect(np.arange(1, N), np.zeros(N - 1, int), rng.uniform(0.2, 1, N - 1))


def expander(rng):
    first = np.repeat(np.arange(N), 4)
    return connect(first, rng.integers(N, size=len(first)), rng.uniform(0.2, 1, len(first)))


def with_isolated(rng):
    scale = sp.diags_array((rng.random(N) > 0.05).astype(float))
    return scale @ (islands(rng) + chain(rng)) @ scale


def extreme_nodes(rng):
    scale = sp.diags_array(10 ** rng.uniform(-10, 10, N))
    return scale @ (islands(rng) + chain(rng)) @ scale


def vanishing_bridges(rng):
    ends = np.arange(29, N - 1, 30)
    return islands(rng) + connect(ends, ends + 1, 10 ** rng.uniform(-60, -30, len(ends)))


def draw_problem(graph, seed, n_labels):
    """Return a graph's dense weights, and labels of three classes with -1 for the other nodes."""
    rng = np.random.default_rng(seed)
    y = np.full(N, -1)
    y[rng.choice(N, n_labels, replace=False)] = np.arange(n_labels) % 3
    return graph(rng).toarray(), y


ODD_GRAPHS = [
    chain,
    uneven_chain,
    heavy_chain,
    light_band,
    tree_with_hubs,
    islands,
    bridged_islands,
    shuffled_grid,
    with_outliers,
    scaled_nodes,
]


def one_hot(y, n_classes=None):
    return np.eye(n_classes or y.max() + 1)[y] * (y >= 0)[:, None]


def solve_by_elimination(W, diagonal_term, rhs):
    """Solve (diag(diagonal_term) + L) x = rhs. No step subtracts, so no digit is lost."""
    W, diagonal_term, rhs = W.copy(), diagonal_term.astype(float), rhs.copy()
    pivots = np.empty(len(W))
    for i in range(len(W)):
        later = slice(i + 1, None)
        pivots[i] = diagonal_term[i] + W[i, later].sum() or 1.0
        shares = W[later, i] / pivots[i]
        W[later, later] += np.outer(shares, W[i, later])
        diagonal_term[later] += shares * diagonal_term[i]
        rhs[later] += np.outer(shares, rhs[i])
    for i in reversed(range(len(W))):
        rhs[i] = (rhs[i] + W[i, i + 1 :] @ rhs[i + 1 :]) / pivots[i]
    return rhs


def solve_dense_squared_loss(W, y, mu, nu):
    R = one_hot(y)
    return solve_by_elimination(mu * W, (y >= 0) + nu, R - (y >= 0)[:, None] / R.shape[1])


def solve_dense_poisson(W, y, balance=False):
    R, degree = one_hot(y), W.sum(axis=1)
    u = np.zeros(R.shape)
    _, component = sp.csgraph.connected_components(sp.csr_array(W))
    for nodes in (np.flatnonzero(component == c) for c in np.unique(component[y >= 0])):
        rhs = R[nodes] - (y[nodes, None] >= 0) * R[nodes].sum(axis=0) / R[nodes].sum()
        u[nodes] = solve_by_elimination(W[np.ix_(nodes, nodes)], np.zeros(len(nodes)), rhs)
        u[nodes] -= degree[nodes] @ u[nodes] / degree[nodes].sum()
        if balance:
            u[nodes] /= R[nodes].sum(axis=0).clip(1)
    return u


def solve_dense_measures(W, y, mu, nu, alpha, start):
    """Return p at the optimum, by Newton's method on the plain step from q = `start`.

    The optimum is unique, so it doesn't matter where the start comes from. Nodes without any
    signal, and classes that have all but vanished at a node, would make the system singular.
    """
    R, V = one_hot(y), mu * (W + alpha * np.eye(len(W)))
    n, k = R.shape
    strength = V.sum(axis=1, keepdims=True)
    to_p = V / (strength + nu)
    to_q = V / (strength + (y >= 0)[:, None])
    given = R / (strength + (y >= 0)[:, None])
    logs = np.log(np.maximum(start, 1e-300))
    for _ in range(12):
        p = softmax(to_p @ logs, axis=1)
        q = given + to_q @ p
        of_softmax = p[:, :, None] * (np.eye(k) - p[:, None, :])
        slope = np.tensordot(to_q[:, :, None, None] * of_softmax, to_p, (1, 0))
        slope = (slope / q[:, :, None, None]).transpose(0, 1, 3, 2).reshape(n * k, n * k)
        is_free = ((q > 1e-5) & (np.ptp(q, axis=1, keepdims=True) > 1e-12)).ravel()
        matrix = (1 + 1e-13) * np.eye(n * k) - slope * is_free[:, None]
        step = np.linalg.solve(matrix, (np.log(q) - logs).ravel() * is_free).reshape(n, k)
        logs += np.clip(step, -1, 1)
        if np.abs(step * q).max() < 1e-6:
            return softmax(to_p @ logs, axis=1)
    raise AssertionError("The start is far from the optimum.")
