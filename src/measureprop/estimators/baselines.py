"""The usual baselines that need no graph. Each scales the rows and calls scikit-learn."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import sklearn
from numpy.typing import ArrayLike

from measureprop.core.feature_kinds import are_counts, have_unit_length, make_linear_scaler
from measureprop.core.rows import Matrix, MatrixLike, Subset
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.labels import find_likeliest_classes
from measureprop.estimators.third_party import (
    ThirdPartyClassifier,
    allowing_many_classes,
    copy_rows,
    refusals_as_input_errors,
)
from measureprop.graph.settings import AUTO
from measureprop.runtime.plan import Footprint, Sizes
from measureprop.runtime.threads import limit_threads, thread_count
from measureprop.utils.checks import Seed, check_flag, check_number

BYTES_PER_VALUE = 32  # The training rows are held raw and scaled, and scikit-learn copies both.


def _is_text(X: Matrix) -> bool:
    return are_counts(X) or have_unit_length(X)


@dataclass(kw_only=True, eq=False, repr=False)
class _Baseline(PartlyLabelledClassifier):
    """A classifier that scikit-learn fits. A subclass implements `_fit_classifier`."""

    unlabeled: object = -1
    n_jobs: int | None = None
    random_state: Seed = None

    def _fit_classifier(self, X: Matrix, codes: np.ndarray) -> Any:
        raise NotImplementedError

    def footprint(self, sizes: Sizes) -> Footprint:
        n_rows = sizes.n_rows if self.uses_unlabelled_rows else sizes.n_labelled
        return Footprint(fixed=BYTES_PER_VALUE * n_rows * (sizes.n_columns + sizes.n_classes))

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Fit on X, of shape (n_samples, n_features). -1, None or NaN in y means unlabelled."""
        self.check_settings()
        rows = self._validate_rows(X, reset=True)
        codes = find_likeliest_classes(self._encode_labels(y, rows.shape[0]))
        used = np.flatnonzero(self.labelled_ | self.uses_unlabelled_rows)
        with limit_threads(self.n_jobs), allowing_many_classes():
            self.classifier_ = self._fit_classifier(copy_rows(Subset(rows, used)), codes[used])
        columns = self.classifier_.classes_.astype(int)
        self.predictor_ = ThirdPartyClassifier(self.classifier_, columns, len(self.classes_), True)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class Logistic(_Baseline):
    """scikit-learn's logistic regression, fitted on the labelled rows alone.

    Parameters
    ----------
    C : float
        The inverse strength of the logistic regression's L2 penalty.
    standardize : bool
        Standardise the columns. Word counts and embeddings get rows of equal length instead.
    max_iter : int
        The maximum number of iterations.
    unlabeled, n_jobs, random_state
        As in `MeasurePropagation`.

    Examples
    --------
    >>> Logistic().fit([[0], [1], [8], [9]], ["low", None, None, "high"]).predict([[2]]).tolist()
    ['low']
    """

    C: float = 1.0
    standardize: bool = True
    max_iter: int = 1000

    def check_settings(self) -> None:
        super().check_settings()
        check_number("C", self.C, above=0)
        check_flag("standardize", self.standardize)
        check_number("max_iter", self.max_iter, at_least=1, whole=True)

    def _fit_linear(
        self, linear: "sklearn.linear_model.LogisticRegression", X: Matrix, codes: np.ndarray
    ) -> Any:
        return linear.fit(X, codes)

    def _fit_classifier(self, X: Matrix, codes: np.ndarray) -> Any:
        linear = sklearn.linear_model.LogisticRegression(max_iter=self.max_iter)
        # scikit-learn 1.10 has deprecated C in favour of its inverse, alpha.
        linear.set_params(**{"alpha": 1 / self.C} if hasattr(linear, "alpha") else {"C": self.C})
        if not self.standardize:
            return self._fit_linear(linear, X, codes)
        scaler = make_linear_scaler(X, [slice(0, X.shape[1])] if _is_text(X) else [])
        return sklearn.pipeline.make_pipeline(
            scaler, self._fit_linear(linear, scaler.fit_transform(X), codes)
        )


@dataclass(kw_only=True, eq=False, repr=False)
class PseudoLabel(Logistic):
    """Logistic regression that also learns from its own confident predictions.

    scikit-learn's `SelfTrainingClassifier` fits it. It has the parameters of `Logistic` too.

    Parameters
    ----------
    threshold : float
        An unlabelled row gets a pseudo-label once its likeliest class exceeds this probability.
    n_rounds : int
        The maximum number of rounds, each of which fits the classifier and adds pseudo-labels.

    Examples
    --------
    >>> model = PseudoLabel().fit([[0], [1], [8], [9]], ["low", None, None, "high"])
    >>> model.predict([[2]]).tolist()
    ['low']
    """

    threshold: float = 0.75
    n_rounds: int = 10

    @property
    def uses_unlabelled_rows(self) -> bool:
        return True

    def check_settings(self) -> None:
        super().check_settings()
        check_number("threshold", self.threshold, at_least=0, at_most=1)
        check_number("n_rounds", self.n_rounds, at_least=1, whole=True)

    def _fit_linear(
        self, linear: "sklearn.linear_model.LogisticRegression", X: Matrix, codes: np.ndarray
    ) -> Any:
        if (codes >= 0).all() or self.threshold == 1:  # No row can get a pseudo-label.
            return linear.fit(X[codes >= 0], codes[codes >= 0])
        trainer = sklearn.semi_supervised.SelfTrainingClassifier(
            linear, threshold=self.threshold, max_iter=self.n_rounds
        )
        return trainer.fit(X, codes).estimator_


@dataclass(kw_only=True, eq=False, repr=False)
class Forest(_Baseline):
    """scikit-learn's random forest, fitted on the labelled rows alone.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_features : "sqrt", "log2", int or float
        The number of columns that a split chooses among, or their share.
    min_samples_leaf : int
        The minimum number of labelled rows in a leaf.
    unlabeled, n_jobs, random_state
        As in `MeasurePropagation`.

    Examples
    --------
    >>> model = Forest(random_state=0).fit([[0], [1], [8], [9]], ["low", "low", "high", "high"])
    >>> model.predict([[2]]).tolist()
    ['low']
    """

    n_estimators: int = 100
    max_features: str | float = "sqrt"
    min_samples_leaf: int = 1

    def check_settings(self) -> None:
        super().check_settings()
        check_number("n_estimators", self.n_estimators, at_least=1, whole=True)
        check_number("min_samples_leaf", self.min_samples_leaf, at_least=1, whole=True)
        if self.max_features not in ("sqrt", "log2"):
            check_number("max_features", self.max_features, above=0)

    def footprint(self, sizes: Sizes) -> Footprint:
        # A tree has about one node per labelled row. A node takes 64 bytes, plus 8 per class.
        n_nodes = self.n_estimators * sizes.n_labelled // self.min_samples_leaf
        return Footprint(
            fixed=super().footprint(sizes).fixed + n_nodes * (64 + 8 * sizes.n_classes)
        )

    def _fit_classifier(self, X: Matrix, codes: np.ndarray) -> Any:
        forest = sklearn.ensemble.RandomForestClassifier(
            self.n_estimators,
            max_features=self.max_features,
            min_samples_leaf=self.min_samples_leaf,
            n_jobs=thread_count(self.n_jobs),
            random_state=self.random_state,
        )
        with refusals_as_input_errors(forest):
            # Threads would add up the trees' votes in a varying order, which changes the rounding.
            return forest.fit(X, codes).set_params(n_jobs=None)


@dataclass(kw_only=True, eq=False, repr=False)
class NearestNeighbor(_Baseline):
    """scikit-learn's k-nearest-neighbour classifier, fitted on the labelled rows alone.

    Parameters
    ----------
    k : int
        The number of labelled rows that vote, each with a weight of one over its distance.
    metric, covariance
        As in `MeasurePropagation`, so that it measures distances as the graph does. Any
        `covariance` but "none" standardises the columns, on the labelled rows. Word counts and
        embeddings are always compared by their cosine.
    unlabeled, n_jobs, random_state
        As in `MeasurePropagation`.

    Examples
    --------
    >>> model = NearestNeighbor().fit([[0], [1], [8], [9]], ["low", None, None, "high"])
    >>> model.predict([[2]]).tolist()
    ['low']
    """

    k: int = 1
    metric: str = AUTO
    covariance: str = AUTO

    def check_settings(self) -> None:
        super().check_settings()
        check_number("k", self.k, at_least=1, whole=True)
        self.resolve_graph_settings()

    def _fit_classifier(self, X: Matrix, codes: np.ndarray) -> Any:
        graph, is_text = self.resolve_graph_settings(), _is_text(X)
        metric = "cosine" if is_text else graph.metric
        vote = sklearn.neighbors.KNeighborsClassifier(
            min(self.k, len(codes)), weights="distance", algorithm="brute", metric=metric
        )
        if is_text or graph.covariance == "none":
            return vote.fit(X, codes)
        return sklearn.pipeline.make_pipeline(make_linear_scaler(X, []), vote).fit(X, codes)
