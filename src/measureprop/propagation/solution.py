"""What a solver returns, and how stored rows become probabilities."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from measureprop._threads import row_blocks
from measureprop.propagation.cpu.layout import Layout
from measureprop.propagation.problem import Problem

BLOCK = 16384


@dataclass
class Readout:
    """Stored values x stand for the probabilities base + gain x, or for their softmax."""

    base: np.ndarray
    gain: np.ndarray
    exponential: bool = False

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Ranks the classes as the probabilities do, but keeps differences too faint for them to show."""
        return (self.base - self.base.max()) + self.gain * values

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.exponential:
            return softmax(scores, axis=1)
        masses = np.maximum(scores + self.base.max(), 0)
        return masses / masses.sum(axis=1, keepdims=True)


class Solution:
    """The outcome of a solve.

    Attributes
    ----------
    p : ndarray of shape (n_nodes, n_classes)
        Each node's distribution, formed when first asked for.
    labels : ndarray of shape (n_nodes,)
        The most probable class, decided before rounding.
    unreached : bool ndarray of shape (n_nodes,)
        Nodes that no label's signal arrived at.
    n_iter : int
    converged : bool
    """

    def __init__(
        self,
        problem: Problem,
        layout: Layout,
        rows: np.ndarray,
        readout: Readout,
        n_iter: int,
        settled: bool,
    ) -> None:
        self._problem, self._layout, self._readout = problem, layout, readout
        self._stored: np.ndarray | None = rows
        self._precision = layout.arithmetic
        self.n_iter, self._settled = n_iter, settled

    def _rows(self) -> np.ndarray:
        assert self._stored is not None
        return self._stored

    def _values(self, nodes: Any) -> np.ndarray:
        return self._layout.unpacked(self._rows()[nodes])

    def _blocks(self) -> list[slice]:
        return row_blocks(self._problem.edges.n_rows, BLOCK)

    @cached_property
    def labels(self) -> np.ndarray:
        labels = np.empty(self._problem.edges.n_rows, np.int32)
        uniform = np.ptp(self._readout.base) == np.ptp(self._readout.gain) == 0
        for block in self._blocks():
            values = self._values(block)
            labels[block] = (values if uniform else self._readout.scores(values)).argmax(axis=1)
        return labels

    @cached_property
    def _faded(self) -> np.ndarray:
        """Nodes with a path to a label whose signal has not arrived, or has underflowed on the way."""
        problem, tiny = self._problem, self._layout.tiny * 100
        faded = np.zeros(problem.edges.n_rows, bool)
        for block in self._blocks():
            values = self._values(block)
            suspects = np.flatnonzero(np.abs(values[:, 0]) <= tiny)
            faded[block.start + suspects] = np.abs(values[suspects]).max(axis=1) <= tiny
        if not faded.any() or problem.n_classes == 1:
            return np.zeros_like(faded)
        faded &= ~problem.cut_off & ~problem.labelled
        # An exact tie is zero as well, but lies beside a label, a clear signal or, once settled, another tie.
        ties = np.zeros_like(faded)
        while len(found := self._beside_signal(np.flatnonzero(faded), ties)):
            faded[found], ties[found] = False, True
            if not self._settled:
                break
        return faded

    def _beside_signal(self, nodes: np.ndarray, ties: np.ndarray) -> np.ndarray:
        indptr, indices, _ = self._problem.edges
        found = [nodes[:0]]
        for block in row_blocks(len(nodes), BLOCK):
            starts = indptr[nodes[block]]
            counts = indptr[nodes[block] + 1] - starts
            around = indices[
                np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
            ]
            clear = np.abs(self._values(around)).max(axis=1) > 10 * self._layout.tiny**0.5
            found.append(
                np.repeat(nodes[block], counts)[
                    clear | self._problem.labelled[around] | ties[around]
                ]
            )
        return np.concatenate(found)

    @property
    def _underflowed(self) -> bool:
        return self._settled and bool(self._faded.any())

    @property
    def converged(self) -> bool:
        return self._settled and not self._underflowed

    @cached_property
    def unreached(self) -> np.ndarray:
        return self._problem.cut_off | self._faded

    @cached_property
    def p(self) -> np.ndarray:
        p = np.empty(self._problem.labels.shape, self._precision)
        for block in self._blocks():
            p[block] = self._readout.probabilities(self._readout.scores(self._values(block)))
        return p

    def _copy_into(
        self, target: np.ndarray, layout: Layout, source: np.ndarray, own: slice, problem: Problem
    ) -> None:
        """Start another solve from these rows; components without a label start from the prior."""
        for block in row_blocks(own.stop - own.start, BLOCK):
            nodes = slice(own.start + block.start, own.start + block.stop)
            target[block] = layout.packed(
                self._layout.unpacked(source[nodes]) * ~problem.cut_off[nodes, None]
            )
