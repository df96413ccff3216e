"""Adjusting a solution's readout to class proportions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from measureprop._proportions import SAMPLE_ROWS, label_proportions, offsets_for
from measureprop.propagation.problem import is_labelled
from measureprop.propagation.solution import Readout, Solution

SINKHORN_STEPS = 40
LEAST_MASS = 1e-12


def _sampled_scores(solution: Solution) -> np.ndarray:
    nodes = np.flatnonzero(~solution.unreached)
    sample = nodes[solution.values.reading_order(nodes)[:: len(nodes) // SAMPLE_ROWS + 1]]
    return solution.readout.scores(solution.values[sample])


def _shifted(solution: Solution, offsets: np.ndarray) -> Solution:
    readout = solution.readout
    return replace(solution, readout=replace(readout, base=readout.base + offsets))


def with_proportions(solution: Solution, proportions: np.ndarray) -> Solution:
    """Each class wins its share of the reached nodes."""
    return _shifted(solution, offsets_for(_sampled_scores(solution), proportions))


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
    factor = label_proportions(labels) / np.maximum(mass, LEAST_MASS)
    return replace(solution, readout=Readout(readout.base * factor, readout.gain * factor))


def with_balanced_classes(solution: Solution, labels: sp.csr_array) -> Solution:
    """Sinkhorn steps on the offsets of a softmax, sharpened so that its masses act as counts."""
    scores = _sampled_scores(solution).astype(np.float32)
    wanted = np.maximum(label_proportions(labels), LEAST_MASS)
    offset = np.zeros(len(wanted), np.float32)
    for sharpness in (1, 4):
        for _ in range(SINKHORN_STEPS):
            mass = softmax(sharpness * (scores + offset), axis=1).mean(axis=0, dtype=float)
            offset += np.log(wanted / np.maximum(mass, LEAST_MASS)) / sharpness
    return _shifted(solution, offset)
