"""A user's own graph over the rows of a table."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from measureprop._checks import InputError
from measureprop._text import composed
from measureprop.datasets.table.files import Table, plain, read_table
from measureprop.datasets.table.numbers import numbers_of


def _ends(table: Table, name: str, nodes: pd.Index) -> np.ndarray:
    named = table.text(table.find(name))
    rows = nodes.get_indexer([composed(node) for node in named])
    if (rows < 0).any():
        first = rows.argmin()
        raise InputError(
            f"{table.path}, row {table.cells.index[first]}: "
            f"the {name} {named[first]!r} is no row of the table."
        )
    return rows


def read_weights(path: Path, ids: np.ndarray, decimal: str, encoding: str | None) -> sp.csr_array:
    """Edges are undirected, and of repeats the heaviest counts."""
    nodes = pd.Index([composed(str(name)) for name in ids])
    if nodes.has_duplicates:
        raise InputError(
            "dataset.edges names rows by their first id column, "
            f"but {nodes[nodes.duplicated()][0]!r} occurs twice there."
        )
    table = read_table(path, ["source", "target"], encoding=encoding)
    sources = _ends(table, "source", nodes)
    targets = _ends(table, "target", nodes)
    weights = np.ones(len(table.cells))
    if "weight" in map(plain, table.names):
        weights = numbers_of(table, [table.find("weight")], decimal)[:, 0]
    if weights.min() < 0:
        row = table.cells.index[weights.argmin()]
        raise InputError(f"{path}, row {row}: a weight must not be negative.")
    edges = pd.DataFrame(
        {
            "low": np.minimum(sources, targets),
            "high": np.maximum(sources, targets),
            "weight": weights,
        }
    )
    edges = edges[edges.low != edges.high].groupby(["low", "high"], as_index=False).max()
    upper = sp.csr_array((edges.weight, (edges.low, edges.high)), shape=(len(nodes), len(nodes)))
    return sp.csr_array(upper + upper.T)
