"""Figures that show whether labels can spread over a graph."""

from __future__ import annotations

import numpy as np

from measureprop.graph.csr import Csr

MEDIAN_SAMPLE = 1_000_000


def health_report(edges: Csr, component: np.ndarray) -> dict[str, float]:
    """Counts of nodes, edges and components, and the ranges of the degrees and the weights."""
    sizes = np.bincount(component)
    degree = np.diff(edges.indptr)
    weights = edges.data if len(edges.data) else np.zeros(1)
    return {
        "nodes": edges.n_rows,
        "edges": len(edges.indices) // 2,
        "components": int(np.count_nonzero(sizes)),
        "largest_component": int(sizes.max()),
        "degree_min": int(degree.min()),
        "degree_mean": float(degree.mean()),
        "degree_max": int(degree.max()),
        "weight_min": float(weights.min()),
        "weight_median": float(np.median(weights[:: len(weights) // MEDIAN_SAMPLE + 1])),
        "weight_max": float(weights.max()),
    }
