"""Coordinates on the axes that best separate the labelled classes."""

import numpy as np

from measureprop.core.probe import Probe, ProbeStatistics
from measureprop.core.rows import BLOCK_VALUES, Rows
from measureprop.graph.settings import GraphSettings
from measureprop.graph.space import Space
from measureprop.runtime.threads import limit_threads, row_blocks


def fit_discriminant_space(
    rows: Rows, codes: np.ndarray, settings: GraphSettings, column_scales: np.ndarray | None
) -> Space:
    """Scale the columns as `settings.covariance` says, and project them on discriminant axes.

    `codes` numbers each row's class, and is negative for a row without a label.
    """
    given = np.flatnonzero(codes >= 0)
    classes, codes = np.unique(codes[given], return_inverse=True)
    if len(classes) < 2 or not settings.discriminant_axes:
        return Space.fit(rows, settings.metric, settings.covariance, column_scales)
    with limit_threads(1):
        scaled = Space.fit(rows, "euclidean", settings.covariance, column_scales)
        statistics = ProbeStatistics.zeros(len(classes), scaled.embed(rows[:1]).shape[1])
        for block in row_blocks(len(given), BLOCK_VALUES // rows.shape[1]):
            points = scaled.embed(rows[given[block]])
            statistics += ProbeStatistics.accumulate(points, codes[block], len(classes))
        axes = Probe.fit(statistics, n_states=1).axes[:, : settings.discriminant_axes]
        if (factors := scaled.transform) is not None:
            axes = factors @ axes if factors.ndim == 2 else factors[:, None] * axes
    origin = np.mean(rows[:], axis=0) if scaled.sparse else scaled.origin
    # A single axis has no angles, so distances along it are always Euclidean.
    unit_length = settings.metric == "cosine" and axes.shape[1] > 1
    return Space(origin, axes, unit_length, sparse=False)
