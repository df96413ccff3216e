"""The built-in classifiers and their transformers as plain arrays, which is how they are saved.

They give the same predictions as the scikit-learn models that `conversion.py` makes them from, but
don't depend on scikit-learn's private state, which changes between its releases.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax
from sklearn.preprocessing import normalize

from measureprop.core.rows import Matrix, dense
from measureprop.estimators.predictors import expand_binary_scores
from measureprop.runtime.threads import compiled, inlined


class Transformer(Protocol):
    def transform(self, X: Matrix) -> Matrix: ...


def _float_type(X: Matrix) -> type[np.floating]:
    return np.float32 if X.dtype == np.float32 else np.float64


@dataclass
class ScaleColumns:
    """Subtracts `mean`, if there is one, and divides by `scale`."""

    mean: np.ndarray | None
    scale: np.ndarray

    def transform(self, X: Matrix) -> Matrix:
        # This rounds as StandardScaler does, because a tree may split exactly at a value.
        dtype = _float_type(X)
        if sp.issparse(X) and self.mean is None:
            scaled = sp.csr_array(X, dtype=dtype, copy=True)
            scaled.data *= (1 / self.scale)[scaled.indices]
            return scaled
        centred = dense(X) if self.mean is None else dense(X) - self.mean.astype(dtype)
        return np.divide(centred, self.scale, dtype=dtype)


@dataclass
class NormalizeRows:
    """Gives each row unit length, in the norm "l1", "l2" or "max"."""

    norm: str

    def transform(self, X: Matrix) -> Matrix:
        return normalize(X, self.norm)


@dataclass
class Project:
    """Projects the rows onto `components`, of shape (n_components, n_columns)."""

    components: np.ndarray

    def transform(self, X: Matrix) -> Matrix:
        return X @ self.components.T


@dataclass
class TransformChain:
    """Applies its steps in turn. Without any, it leaves the rows as they are."""

    steps: tuple[Transformer, ...]

    def transform(self, X: Matrix) -> Matrix:
        for step in self.steps:
            X = step.transform(X)
        return X


@dataclass
class TransformColumns:
    """Transforms groups of columns separately, and stacks the weighted results side by side."""

    columns: tuple[np.ndarray, ...]
    transformers: tuple[Transformer, ...]
    weights: list[float]

    def transform(self, X: Matrix) -> Matrix:
        groups = zip(self.columns, self.transformers, self.weights, strict=True)
        parts = [step.transform(X[:, columns]) * weight for columns, step, weight in groups]
        return sp.hstack(parts, format="csr") if any(map(sp.issparse, parts)) else np.hstack(parts)


@dataclass
class ArrayClassifier(ABC):
    """A classifier whose probabilities have a column for each of `classes`."""

    classes: np.ndarray

    @abstractmethod
    def predict_proba(self, X: Matrix) -> np.ndarray: ...

    def predict(self, X: Matrix) -> np.ndarray:
        return self.classes[self.predict_proba(X).argmax(axis=1)]


@dataclass
class Logistic(ArrayClassifier):
    """Multinomial logistic regression. With two classes, `coefficients` has a single row."""

    coefficients: np.ndarray
    intercepts: np.ndarray

    def predict_proba(self, X: Matrix) -> np.ndarray:
        logits = (X @ self.coefficients.T + self.intercepts).astype(float)
        return softmax(expand_binary_scores(logits / 2) if logits.shape[1] == 1 else logits, axis=1)


Trees = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # a `Forest`'s last four fields


@inlined
def _add_leaf(values: np.ndarray, node: int, trees: Trees, total: np.ndarray) -> None:
    """Follow one row from a root to its leaf, and add that leaf's probabilities to `total`."""
    features, thresholds, children, leaves = trees
    while node >= 0:
        # Sparse rows nearly always go left, so a separate loop for that helps branch prediction.
        while node >= 0 and values[features[node]] <= thresholds[node]:
            node = children[node, 0]
        if node >= 0:
            node = children[node, 1]
    for column in range(len(total)):
        total[column] += leaves[-1 - node, column]


@compiled
def _vote_on_dense(X: np.ndarray, roots: np.ndarray, trees: Trees, totals: np.ndarray) -> None:
    for root in roots:  # The trees are the outer loop, so that each stays in the cache.
        for row in range(len(X)):
            _add_leaf(X[row], root, trees, totals[row])


@compiled
def _vote_on_sparse(
    X: tuple[np.ndarray, np.ndarray, np.ndarray],
    values: np.ndarray,
    roots: np.ndarray,
    trees: Trees,
    totals: np.ndarray,
) -> None:
    """X is in CSR form. `values` is a row of zeros, into which each row is expanded in turn."""
    data, indices, indptr = X
    for row in range(len(totals)):
        for entry in range(indptr[row], indptr[row + 1]):
            values[indices[entry]] += data[entry]
        for root in roots:
            _add_leaf(values, root, trees, totals[row])
        for entry in range(indptr[row], indptr[row + 1]):
            values[indices[entry]] = 0


@dataclass
class Forest(ArrayClassifier):
    """Decision trees, whose probabilities are averaged.

    In `roots` and `children`, a number n >= 0 is a split, and a negative n is the leaf -1 - n.
    """

    roots: np.ndarray  # (n_trees,)
    features: np.ndarray  # (n_splits,)
    thresholds: np.ndarray  # (n_splits,); a greater value goes to the second child
    children: np.ndarray  # (n_splits, 2)
    leaves: np.ndarray  # (n_leaves, n_classes)

    def predict_proba(self, X: Matrix) -> np.ndarray:
        totals = np.zeros((X.shape[0], len(self.classes)))
        trees = (self.features, self.thresholds, self.children, self.leaves)
        # The trees were grown on float32 values.
        if sp.issparse(X):
            rows, values = sp.csr_array(X, dtype=np.float32), np.zeros(X.shape[1], np.float32)
            _vote_on_sparse(
                (rows.data, rows.indices, rows.indptr), values, self.roots, trees, totals
            )
        else:
            _vote_on_dense(np.ascontiguousarray(X, np.float32), self.roots, trees, totals)
        return totals / len(self.roots)


@dataclass
class SoftVote(ArrayClassifier):
    """The weighted mean of several classifiers' probabilities."""

    voters: tuple[ArrayClassifier, ...]
    weights: list[float] | None

    def predict_proba(self, X: Matrix) -> np.ndarray:
        votes = [voter.predict_proba(X) for voter in self.voters]
        return np.average(votes, axis=0, weights=self.weights)


@dataclass
class TransformThenClassify(ArrayClassifier):
    """A classifier of transformed rows."""

    transformer: Transformer
    classifier: ArrayClassifier

    def predict_proba(self, X: Matrix) -> np.ndarray:
        return self.classifier.predict_proba(self.transformer.transform(X))
