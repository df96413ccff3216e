"""Figures that show whether labels can spread over a graph."""

from __future__ import annotations

import numpy as np

from measureprop.graph.csr import Csr, reached


def health_report(
    edges: Csr, component: np.ndarray, labelled: np.ndarray | None
) -> dict[str, float]:
    sizes, degree = np.bincount(component), np.diff(edges.indptr)
    weights = edges.data if len(edges.data) else np.zeros(1)
    report = {
        "nodes": edges.n_rows,
        "edges": len(edges.indices) // 2,
        "components": int(np.count_nonzero(sizes)),
        "largest_component": int(sizes.max()),
        "degree_min": int(degree.min()),
        "degree_mean": float(degree.mean()),
        "degree_max": int(degree.max()),
        "weight_min": float(weights.min()),
        "weight_median": float(np.median(weights[:: len(weights) // 1_000_000 + 1])),
        "weight_max": float(weights.max()),
    }
    if labelled is not None:
        report["unreached"] = int((~reached(component, labelled)).sum())
    return report
