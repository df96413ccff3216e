"""A user's own graph, from pairs of row numbers or from an adjacency matrix."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from measureprop.core.rows import MatrixLike, check_well_formed
from measureprop.utils.checks import InputError


def build_undirected(ends: np.ndarray, weights: np.ndarray, n_nodes: int) -> sp.csr_array:
    """Build a symmetric matrix without self-loops. A repeated edge keeps its largest weight."""
    edges = pd.DataFrame({"low": ends.min(axis=1), "high": ends.max(axis=1), "weight": weights})
    edges = edges[edges.low != edges.high].groupby(["low", "high"], as_index=False).max()
    upper = sp.csr_array((edges.weight, (edges.low, edges.high)), shape=(n_nodes, n_nodes))
    return sp.csr_array(upper + upper.T)


def _to_edge_list(edges: MatrixLike, n_nodes: int, name: str) -> np.ndarray:
    """Return a row of source, target and weight for each edge."""
    check_well_formed(edges, name)
    given: Any = edges if sp.issparse(edges) else np.asarray(edges)
    shape = given.shape
    if len(shape) == 2 and given.dtype.kind in "fiub":
        # With up to 3 nodes, a square array could also be a list of edges, and is read as one.
        if shape == (n_nodes, n_nodes) and (sp.issparse(given) or n_nodes > 3):
            matrix = sp.coo_array(given)
            return np.column_stack([*matrix.coords, matrix.data]).astype(float)
        if isinstance(given, np.ndarray) and (shape[1] in (2, 3) or shape[0] == 2):
            pairs = (given if shape[1] in (2, 3) else given.T).astype(float)
            return np.column_stack([pairs, np.ones(len(pairs))])[:, :3]
    raise InputError(
        f"{name} must be pairs of row numbers, with a third column for any weights, or a matrix "
        f"of {n_nodes:,} x {n_nodes:,} weights; got the shape {shape}."
    )


def edges_to_matrix(edges: MatrixLike, n_nodes: int, name: str) -> sp.csr_array:
    """Check the edges, and return their symmetric matrix."""
    table = _to_edge_list(edges, n_nodes, name)
    ends, weights = table[:, :2], table[:, 2]
    if not len(table):
        raise InputError(f"{name} holds no edge.")
    is_row = (ends >= 0) & (ends < n_nodes) & (ends == ends.round())
    if not is_row.all():
        edge, end = np.argwhere(~is_row)[0]
        raise InputError(
            f"{name}: edge {edge} leads to the node {ends[edge, end]:.15g}, but the rows are "
            f"numbered 0 to {n_nodes - 1}."
        )
    if not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
        edge = is_valid.argmin()
        raise InputError(f"{name}: edge {edge} has the weight {weights[edge]}; expected 0 or more.")
    return build_undirected(ends.astype(np.int64), weights, n_nodes)
