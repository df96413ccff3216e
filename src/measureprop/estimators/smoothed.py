"""A classifier on features that are smoothed over the graph."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
import sklearn
from numpy.typing import ArrayLike

from measureprop.core.feature_kinds import are_counts, have_unit_length, sample_of
from measureprop.core.posterior import TablePosterior
from measureprop.core.rows import MatrixLike, Rows, iter_blocks, select_rows, to_dense
from measureprop.estimators.base import GraphClassifier
from measureprop.estimators.labels import find_likeliest_classes
from measureprop.estimators.third_party import ThirdPartyClassifier, allowing_many_classes
from measureprop.graph.graph import Graph
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.settings import Runtime, resolve_runtime
from measureprop.runtime.storage import digest
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.utils.checks import InputError, check_flag, check_number

SELF_LOOP = 0.25  # The weight of each node's self-loop, as a share of the mean degree.
MAX_VALUES = 1 << 25  # With more rows x columns, the columns are reduced to `N_COMPONENTS` first.
N_COMPONENTS = 256
MAX_ITERATIONS = 1000  # of the logistic regression
MAX_BLOCK_VALUES = 1 << 17  # the rows x classes whose probabilities are computed at once
# Smoothing needs no labels, so a graph's last smoothed features are kept for the next fold, under
# a digest of their inputs. They are freed with the graph, and have at most MAX_KEPT_VALUES values.
MAX_KEPT_VALUES = 1 << 23
_last_smoothed: WeakKeyDictionary[Graph, tuple[str, np.ndarray]] = WeakKeyDictionary()


def smooth_over_graph(
    weights: sp.csr_array, features: np.ndarray, n_steps: int, restart: float
) -> np.ndarray:
    """Mix each row with its neighbours', as personalised PageRank does. Rows get unit length."""
    loops = SELF_LOOP * (weights.sum() / len(features) or 1) * sp.eye_array(len(features))
    adjacency = weights + loops
    scale = sp.diags_array(adjacency.sum(axis=1) ** -0.5)
    step = sp.csr_array((1 - restart) * (scale @ adjacency @ scale), dtype=features.dtype)
    mixed, own = features, restart * features
    for _ in range(n_steps):
        mixed = step @ mixed
        mixed += own
    return sklearn.preprocessing.normalize(mixed)


def average_neighbors(weights: sp.csr_array, features: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each node's neighbours' features, or zeros if it has none."""
    degrees = weights.sum(axis=1, dtype=float)
    averaging = sp.diags_array(1 / np.where(degrees > 0, degrees, 1)) @ weights
    return sp.csr_array(averaging, dtype=features.dtype) @ features


def _drop_neighbor_columns(
    linear: "sklearn.linear_model.LogisticRegression",
) -> "sklearn.linear_model.LogisticRegression":
    """Drop the coefficients of the neighbours' features, which are zero for a new row."""
    own = copy(linear)
    own.n_features_in_ //= 2
    own.coef_ = linear.coef_[:, : own.n_features_in_].copy()
    return own


@dataclass(kw_only=True, eq=False, repr=False)
class SmoothedFeatures(GraphClassifier):
    """Logistic regression on features that are smoothed over the graph.

    It suits a given graph whose nodes have features, such as papers with words and citations. It
    can also be the `prior` of `MeasurePropagation`, whose graph it then uses. Word counts are
    weighted by TF-IDF, rows of unit length stay as they are, and other features are standardised.
    A new row has no edges, so it is classified by its own features.

    Parameters
    ----------
    n_steps : int
        The number of smoothing steps, and so the number of edges that a node's features travel.
    restart : float
        The restart probability: the share of its own features that a node gets back in each step.
    concatenate : bool
        Keep a node's features as they are, and put the mean of its neighbours' beside them. This
        suits a graph whose neighbours differ in class. `n_steps` and `restart` are then unused.
    C : float
        The inverse strength of the logistic regression's L2 penalty.
    column_scales : array of shape (n_features,), optional
        As in `Graph.build`.
    class_weight, class_proportions, unlabeled, n_jobs, random_state, and the graph's parameters
        As in `MeasurePropagation`.

    Attributes
    ----------
    classes_, transduction_, posterior_, labelled_, graph_
        As in `MeasurePropagation`.

    References
    ----------
    Wu et al. (2019). Simplifying graph convolutional networks. ICML 36.

    Gasteiger, Bojchevski and Günnemann (2019). Predict then propagate: graph neural networks meet
    personalized PageRank. ICLR.

    Examples
    --------
    >>> from measureprop.graph import Graph
    >>> words = [[1, 0], [0, 0], [0, 1], [0, 0]]
    >>> links = Graph.from_weights([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]])
    >>> SmoothedFeatures().fit(words, [0, -1, 1, -1], graph=links).transduction_
    array([0, 0, 1, 1])
    """

    n_steps: int = 10
    restart: float = 0.1
    concatenate: bool = False
    C: float = 10.0
    column_scales: Any = None
    class_weight: Any = None
    class_proportions: Any = None

    def check_settings(self) -> None:
        super().check_settings()
        check_number("n_steps", self.n_steps, at_least=0, whole=True)
        check_number("restart", self.restart, at_least=0, at_most=1)
        check_flag("concatenate", self.concatenate)
        check_number("C", self.C, above=0)

    def footprint(self, sizes: Sizes) -> Footprint:
        width = min(sizes.n_columns, max(N_COMPONENTS, MAX_VALUES // sizes.n_rows))
        return Footprint(fixed=sizes.n_rows * (20 * width + 16 * sizes.n_classes))

    def _fit_scaler(self, X: Rows) -> Any:
        sample = sample_of(X)
        if are_counts(X):
            return sklearn.feature_extraction.text.TfidfTransformer().fit(sample)
        if have_unit_length(X):
            return sklearn.preprocessing.Normalizer().fit(sample)
        scaler = sklearn.preprocessing.StandardScaler(with_mean=not sp.issparse(sample)).fit(sample)
        if self.column_scales is not None:
            scales = np.asarray(self.column_scales, float)
            if scales.shape != scaler.scale_.shape:
                raise InputError(f"column_scales must be {X.shape[1]} numbers.")
            given = 1 / np.maximum(scales, 1e-30)
            scaler.scale_ = np.where(np.isnan(scales), scaler.scale_, given)
        return scaler

    def _fit_encoder(self, X: Rows) -> "sklearn.pipeline.Pipeline":
        """Fit the steps that scale, reduce and normalise the rows before they are smoothed."""
        steps = [self._fit_scaler(X)]
        sample = steps[0].transform(sample_of(X))
        if min(sample.shape) > N_COMPONENTS and X.shape[0] * X.shape[1] > MAX_VALUES:
            steps.append(
                sklearn.decomposition.TruncatedSVD(N_COMPONENTS, n_iter=2, random_state=0).fit(
                    sample
                )
            )
            sample = steps[-1].transform(sample[:1])
        return sklearn.pipeline.make_pipeline(
            *steps, sklearn.preprocessing.Normalizer().fit(sample)
        )

    def _smooth(self, distinct: Graph, features: np.ndarray) -> np.ndarray:
        """Smooth over the graph of the distinct rows, or reuse the result of an earlier fit."""
        if features.size > MAX_KEPT_VALUES:
            return smooth_over_graph(distinct.weights, features, self.n_steps, self.restart)
        key, last = digest(features, self.n_steps, self.restart), _last_smoothed.get(self.graph_)
        if last is None or last[0] != key:
            smoothed = smooth_over_graph(distinct.weights, features, self.n_steps, self.restart)
            last = _last_smoothed[self.graph_] = key, smoothed
        return last[1]

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        graph: Graph | None = None,
        runtime: Runtime | None = None,
    ) -> Self:
        """Smooth and classify. The parameters are those of `MeasurePropagation.fit`."""
        rows, labels, weights = self._validate_inputs(X, y, graph, sample_weight)
        runtime = resolve_runtime(runtime, self.n_jobs)
        self._plan_memory(rows, runtime, given_weights=graph is not None)
        with limit_threads(runtime.threads), allowing_many_classes():
            self.graph_ = graph or self._build_graph(rows, labels, runtime)
            distinct, copies = self.graph_.without_copies()
            encoder, points = self._fit_encoder(rows), select_rows(rows, copies.first)
            blocks = (to_dense(encoder.transform(block)) for _, block in iter_blocks(points))
            features = np.vstack([block.astype(np.float32) for block in blocks])
            if self.concatenate:
                features = np.hstack([features, average_neighbors(distinct.weights, features)])
            else:
                features = self._smooth(distinct, features)

            given = np.flatnonzero(self.labelled_)
            shares = np.ones(len(given)) if weights is None else weights[given]
            # Scaling the sample weights acts like `C`, which scikit-learn 1.10 has deprecated.
            linear = sklearn.linear_model.LogisticRegression(max_iter=MAX_ITERATIONS).fit(
                features[copies.of_row[given]].astype(float),
                find_likeliest_classes(labels)[given],
                sample_weight=self.C * shares / shares.mean(),
            )
            for_new_rows = _drop_neighbor_columns(linear) if self.concatenate else linear
            self.classifier_ = sklearn.pipeline.Pipeline(
                [*encoder.steps, ("logistic", for_new_rows)]
            )
            of_nodes = ThirdPartyClassifier(linear, linear.classes_, len(self.classes_), True)
            if self.class_proportions_ is not None:
                of_nodes = of_nodes.with_proportions(features, self.class_proportions_)
            table = np.empty((rows.shape[0], len(self.classes_)))
            for block in row_blocks(len(table), MAX_BLOCK_VALUES // table.shape[1] + 1):
                table[block] = of_nodes.probabilities(features[copies.of_row[block]])
        has_features = np.count_nonzero(features, axis=1)[copies.of_row] > 0
        posterior = TablePosterior(self.classes_, table, np.asarray, has_features)
        self._set_results(posterior, replace(of_nodes, classifier=self.classifier_))
        return self
