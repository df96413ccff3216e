"""Adjusting a solution's readout to the class proportions among the labels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from measureprop.propagation.problem import is_labelled
from measureprop.propagation.solution import Readout, Solution

SAMPLE = 100_000
SINKHORN_STEPS = 40
LEAST_MASS = 1e-12


def _proportions(labels: sp.csr_array) -> np.ndarray:
    counts = labels.sum(axis=0)
    return counts / counts.sum()


def with_class_mass_normalised(solution: Solution, labels: sp.csr_array) -> Solution:
    """Class mass normalisation (Zhu, Ghahramani and Lafferty, 2003)."""
    free = np.flatnonzero(~is_labelled(labels) & ~solution.unreached)
    if not len(free):
        return solution
    total = np.zeros(labels.shape[1])
    for block in solution.values.blocks_to_read(free):
        total += solution.values[free[block]].sum(axis=0, dtype=float)
    readout = solution.readout
    mass = readout.base + readout.gain * total / len(free)
    factor = _proportions(labels) / np.maximum(mass, LEAST_MASS)
    return replace(solution, readout=Readout(readout.base * factor, readout.gain * factor))


def with_balanced_classes(solution: Solution, labels: sp.csr_array) -> Solution:
    """Sinkhorn steps on the offsets of a softmax, sharpened so that its masses act as counts."""
    nodes = np.flatnonzero(~solution.unreached)
    sample = nodes[solution.values.reading_order(nodes)[:: len(nodes) // SAMPLE + 1]]
    readout = solution.readout
    scores = readout.scores(solution.values[sample]).astype(np.float32)
    wanted = np.maximum(_proportions(labels), LEAST_MASS)
    offset = np.zeros(len(wanted), np.float32)
    for sharpness in (1, 4):
        for _ in range(SINKHORN_STEPS):
            mass = softmax(sharpness * (scores + offset), axis=1).mean(axis=0, dtype=float)
            offset += np.log(wanted / np.maximum(mass, LEAST_MASS)) / sharpness
    return replace(solution, readout=replace(readout, base=readout.base + offset))
