"""A checked graph with its labels and prior, as every solver takes them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from measureprop.core.rows import MatrixLike
from measureprop.graph.csr import Csr, check_graph, check_weights, find_reached
from measureprop.graph.stored import StoredGraph
from measureprop.utils.checks import InputError

NODE_PRIOR_FLOOR = 1e-4  # This bounds how strongly a classifier's output can rule out a class.
MIN_NODE_PRIOR = 1e-20  # A given row of priors is floored only if it has an entry below this.
MIN_CLASS_PRIOR = 1e-12  # Values are stored divided by the class prior, and must fit in float32.
SUM_TOLERANCE = 1e-3  # A label's probabilities may miss a sum of 1 by this much.


def check_labels(R: MatrixLike, n_nodes: int, name: str = "R") -> sp.csr_array:
    """Check and normalise a distribution for each labelled node. The other rows are zero."""
    labels = check_weights(R, name).astype(np.float64)
    labels.sum_duplicates()
    labels.eliminate_zeros()
    if labels.shape[0] != n_nodes:
        raise InputError(f"{name} has {labels.shape[0]} rows, but there are {n_nodes} points.")
    sums = labels.sum(axis=1)
    wrong = np.flatnonzero((sums > 0) & (np.abs(sums - 1) > SUM_TOLERANCE))
    if len(wrong):
        raise InputError(
            f"Each row of {name} must sum to 1, or be all zero if unlabelled; "
            f"row {wrong[0]} sums to {sums[wrong[0]]:g}."
        )
    labels.data /= np.repeat(sums, np.diff(labels.indptr))
    return labels


def is_labelled(labels: sp.csr_array) -> np.ndarray:
    return np.diff(labels.indptr) > 0


def floor_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Raise tiny probabilities to a floor, as a zero would rule out a class on any graph."""
    probabilities = np.maximum(probabilities, NODE_PRIOR_FLOOR)
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def check_prior(given: ArrayLike | None, n_nodes: int, n_classes: int) -> np.ndarray:
    """Check and normalise a prior, which is one distribution for all nodes or one for each."""
    if given is None:
        return np.full(n_classes, 1 / n_classes)
    try:
        prior = np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"prior must be an array of probabilities; got {given!r}.") from error
    if prior.shape not in ((n_classes,), (n_nodes, n_classes)):
        raise InputError(
            f"prior must have the shape ({n_classes},) or ({n_nodes}, {n_classes}); "
            f"got {prior.shape}."
        )
    if not np.isfinite(prior).all() or prior.min() < 0 or prior.sum(axis=-1).min() == 0:
        raise InputError("prior must be finite and non-negative, with some mass in every row.")
    prior = prior / prior.sum(axis=-1, keepdims=True)
    if prior.ndim == 1 and prior.min() < MIN_CLASS_PRIOR:
        raise InputError(
            f"A class prior must be strictly positive (at least {MIN_CLASS_PRIOR}) for every class."
        )
    if prior.ndim == 2:
        has_zero = prior.min(axis=1) < MIN_NODE_PRIOR
        prior[has_zero] = floor_probabilities(prior[has_zero])
    return prior


@dataclass
class Problem:
    """A graph with its labels and prior, whose rows are in the order of the graph's edges."""

    graph: StoredGraph
    labels: sp.csr_array
    prior: np.ndarray  # (classes,) or (nodes, classes)

    @classmethod
    def from_matrices(cls, W: MatrixLike, R: MatrixLike, prior: ArrayLike | None) -> Self:
        edges = check_graph(W)
        labels = check_labels(R, edges.n_rows)
        if not labels.nnz:
            raise InputError("There are no labelled nodes: every row of R is zero.")
        return cls(StoredGraph.without_reordering(edges), labels, check_prior(prior, *labels.shape))

    @property
    def edges(self) -> Csr:
        return self.graph.edges

    @property
    def n_classes(self) -> int:
        return self.labels.shape[1]

    @property
    def has_node_priors(self) -> bool:
        return self.prior.ndim == 2

    @property
    def baseline(self) -> np.ndarray:
        """The distribution that the solvers store deviations from."""
        return np.full(self.n_classes, 1 / self.n_classes) if self.has_node_priors else self.prior

    @cached_property
    def labelled(self) -> np.ndarray:
        return is_labelled(self.labels)

    @cached_property
    def cut_off(self) -> np.ndarray:
        """The mask of the nodes whose connected component has no label."""
        return ~find_reached(self.graph.component, self.labelled)
