"""The base class of the kernel machines, and their predictor."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.special import softmax

from measureprop.core.posterior import TablePosterior
from measureprop.core.proportions import SAMPLE_ROWS, fit_offsets
from measureprop.core.rows import BLOCK_VALUES, Matrix, MatrixLike, Rows, select_rows
from measureprop.deformed.kernel import (
    compute_penalty_trace,
    compute_total_std,
    gaussian,
    laplacian,
)
from measureprop.deformed.local import compute_memberships
from measureprop.deformed.machine import Loss
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.predictors import LazyPredictor, expand_binary_scores
from measureprop.graph.graph import Graph
from measureprop.graph.space import Space
from measureprop.propagation.problem import is_labelled
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.utils.checks import check_choice, check_number

DEFAULT_SIGMA_FACTOR = 0.35
BYTES_PER_VALUE = 16  # A dense matrix is held twice, in float64.
LAPLACIAN_BYTES_PER_ROW = 1000  # the Laplacian and the temporary copies of it


@dataclass
class KernelExpansion(LazyPredictor):
    """A weighted sum of basis functions, one for each centre."""

    space: Space
    centres: Matrix
    sigma: float | None  # the width of Gaussian basis functions, or None for the local basis
    weights: np.ndarray
    intercepts: np.ndarray

    def evaluate(self, X: Rows) -> np.ndarray:
        values = np.empty((X.shape[0], self.weights.shape[1]))
        widest = max(self.centres.shape[0], 0 if self.space.sparse else X.shape[1])
        for block in row_blocks(X.shape[0], max(1, BLOCK_VALUES // widest)):
            points = self.space.embed(X[block])
            if self.sigma is None:
                basis = compute_memberships(points, self.centres)
            else:
                basis = gaussian(points, self.centres, self.sigma)
            values[block] = basis @ self.weights + self.intercepts
        return values

    def scores(self, X: Rows) -> np.ndarray:
        return expand_binary_scores(self.evaluate(X))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return a softmax of the scores, which ranks rows but is not calibrated."""
        return softmax(2 * scores, axis=1)


class PointLabels(NamedTuple):
    """The distinct rows that have a label, with the targets that a machine is trained on."""

    points: np.ndarray
    targets: np.ndarray  # in [-1, 1]; two classes share one column
    weights: np.ndarray | None


@dataclass(kw_only=True, eq=False, repr=False)
class KernelMachine(GraphClassifier):
    """The base of the kernel machines.

    A subclass implements `_estimate_kernel_bytes` and `_fit_kernel`, which gets the distinct rows.
    """

    sigma: float | None = None
    sigma_factor: float | None = None
    gamma: float | None = None
    deformation: float = 1e6
    laplacian: str = "unnormalized"
    laplacian_power: int = 1
    loss: str = "hinge"
    C: float = 100.0
    ridge: float = 1e-3
    class_weight: Any = None
    class_proportions: Any = None
    n_neighbors: int | str = 6
    bandwidth: float | str = "mean"
    one_sided: float | str = 1.0

    def check_settings(self) -> None:
        super().check_settings()
        for name in ("sigma", "sigma_factor", "C", "ridge"):
            check_number(name, getattr(self, name), above=0, optional=name.startswith("sigma"))
        check_number("gamma", self.gamma, at_least=0, optional=True)
        check_number("deformation", self.deformation, at_least=0)
        check_number("laplacian_power", self.laplacian_power, at_least=1, whole=True)
        check_choice("laplacian", self.laplacian, ("unnormalized", "normalized"))
        check_choice("loss", self.loss, ("hinge", "squared"))

    def _estimate_kernel_bytes(self, n_rows: int, n_labelled: int) -> int:
        raise NotImplementedError

    def _fit_kernel(
        self, X: Rows, space: Space, points: Matrix, penalty: sp.csr_array, labels: PointLabels
    ) -> None:
        raise NotImplementedError

    def footprint(self, sizes: Sizes) -> Footprint:
        per_row = BYTES_PER_VALUE * sizes.n_columns + LAPLACIAN_BYTES_PER_ROW
        kernel = self._estimate_kernel_bytes(sizes.n_rows, sizes.n_labelled)
        return Footprint(fixed=sizes.n_rows * per_row + kernel)

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        graph: Graph | None = None,
        soft_labels: MatrixLike | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Deform the kernel with all rows of X and train on the labelled ones.

        The parameters are those of `MeasurePropagation.fit`, but `sample_weight` multiplies each
        label's loss. The hinge loss takes a soft label as the class that holds more than half of
        it. Only the graph can work from disk.
        """
        rows, labels, weights = self._validate_inputs(X, y, graph, sample_weight, soft_labels)
        runtime = resolve_runtime(runtime, self.n_jobs)
        self._plan_memory(rows, runtime, given_weights=False)
        with limit_threads(runtime.threads):
            self.graph_ = graph or self._build_graph(rows, labels, runtime)
            geometry = self.graph_.geometry
            own = self.resolve_graph_settings().without_label_weights()
            space = geometry.space if geometry else Space.fit(rows, own.metric, own.covariance)
            self._distinct_graph, self._copies = self.graph_.without_copies()
            rows = select_rows(rows, self._copies.first)
            points = space.embed(rows)
            factor = self.sigma_factor or DEFAULT_SIGMA_FACTOR
            self.sigma_ = float(self.sigma or factor * compute_total_std(points))
            edges, is_normalized = self._distinct_graph.weights, self.laplacian == "normalized"
            penalty = laplacian(edges, normalized=is_normalized, power=self.laplacian_power)
            self.gamma_ = self._choose_gamma(penalty, points)
            point_labels = self._merge_labels(labels, weights)
            self._fit_kernel(rows, space, points, self.gamma_ * penalty, point_labels)
        return self

    def _choose_gamma(self, penalty: sp.csr_array, points: Matrix) -> float:
        if self.gamma is not None:
            return float(self.gamma)
        trace = compute_penalty_trace(penalty, points, self.sigma_)
        is_rounding_error = trace <= 1e-12 * penalty.diagonal().sum()
        return 0.0 if is_rounding_error else self.deformation / trace

    def _make_loss(self) -> Loss:
        return Loss(self.loss, self.C, self.ridge)

    def _merge_labels(self, labels: sp.csr_array, weights: np.ndarray | None) -> PointLabels:
        """Give identical rows the mean of their labels, and of those labels' weights."""
        if weights is not None:
            labels = sp.diags_array(weights) @ labels
        merged = sp.csr_array(self._copies.merge(labels))
        points = np.flatnonzero(is_labelled(merged))
        targets = merged[points].toarray()
        targets = 2 * targets / targets.sum(axis=1, keepdims=True) - 1
        if weights is not None:
            n_labels = np.bincount(self._copies.of_row, self.labelled_)
            weights = np.bincount(self._copies.of_row, weights)[points] / n_labels[points]
        return PointLabels(points, targets[:, 1:] if len(self.classes_) == 2 else targets, weights)

    def _set_decisions(self, predictor: KernelExpansion, decisions: np.ndarray) -> None:
        """Set the results from the distinct rows' decision values, shifted to any proportions."""
        if self.class_proportions_ is not None:
            sample = self._copies.of_row[:: len(self._copies.of_row) // SAMPLE_ROWS + 1]
            offsets = fit_offsets(expand_binary_scores(decisions[sample]), self.class_proportions_)
            # Two classes share one decision function, and their offsets are opposite.
            offsets = offsets[-decisions.shape[1] :]
            predictor = replace(predictor, intercepts=predictor.intercepts + offsets)
            decisions = decisions + offsets
        scores = expand_binary_scores(decisions)[self._copies.of_row]
        reached = self.graph_.find_reached_nodes(self.labelled_)
        posterior = TablePosterior(self.classes_, scores, predictor.probabilities, reached)
        self._set_results(posterior, predictor)

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Return a column for each class or, for two, a number that is positive for the second."""
        scores = self.predict_posterior(X).scores()
        return scores[:, 1] if len(self.classes_) == 2 else scores
