"""Adjusting a solution's readout to the class proportions among the labels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from measureprop.propagation.solution import Readout, Solution

SAMPLE = 100_000


def _proportions(solution: Solution) -> np.ndarray:
    counts = solution._problem.labels.sum(axis=0)
    return counts / counts.sum()


def normalise_class_mass(solution: Solution) -> None:
    """Class mass normalisation (Zhu, Ghahramani and Lafferty, 2003)."""
    readout, free = solution._readout, ~solution._problem.labelled & ~solution.unreached
    if free.any():
        mean = sum(
            solution._values(block)[free[block]].sum(axis=0, dtype=float)
            for block in solution._blocks()
        )
        factor = _proportions(solution) / np.maximum(
            readout.base + readout.gain * mean / free.sum(), 1e-12
        )
        solution._readout = Readout(readout.base * factor, readout.gain * factor)


def balance_classes(solution: Solution) -> None:
    """Sinkhorn steps on the offsets of a softmax readout, sharpened so that its masses act as counts."""
    nodes = np.flatnonzero(~solution.unreached)
    readout = solution._readout
    scores = readout.scores(solution._values(nodes[:: len(nodes) // SAMPLE + 1])).astype(np.float32)
    wanted, offset = (
        np.maximum(_proportions(solution), 1e-12),
        np.zeros(len(readout.base), np.float32),
    )
    for sharpness in (1, 4):
        for _ in range(40):
            mass = softmax(sharpness * (scores + offset), axis=1).mean(axis=0, dtype=float)
            offset += np.log(wanted / np.maximum(mass, 1e-12)) / sharpness
    solution._readout = replace(readout, base=readout.base + offset)
