"""The built-in classifiers and their transformers as plain arrays, which is how they are saved.

They give the same predictions as the scikit-learn models that `convert_to_arrays` makes them from,
but don't depend on scikit-learn's private state, which changes between its releases.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
import sklearn
from scipy.special import softmax
from sklearn.utils.extmath import row_norms

from measureprop.core.rows import Matrix, to_dense
from measureprop.estimators.predictors import expand_binary_scores
from measureprop.runtime.threads import compiled, inlined


class Transformer(Protocol):
    def transform(self, X: Matrix) -> Matrix: ...


@dataclass
class ScaleColumns:
    """Subtracts `mean`, if there is one, and divides by `scale`."""

    mean: np.ndarray | None
    scale: np.ndarray

    def transform(self, X: Matrix) -> Matrix:
        # This rounds as StandardScaler does, because a tree may split exactly at a value.
        dtype = np.float32 if X.dtype == np.float32 else np.float64
        if sp.issparse(X) and self.mean is None:
            scaled = sp.csr_array(X, dtype=dtype, copy=True)
            scaled.data *= (1 / self.scale)[scaled.indices]
            return scaled
        centred = to_dense(X) if self.mean is None else to_dense(X) - self.mean.astype(dtype)
        return np.divide(centred, self.scale, dtype=dtype)


@dataclass
class NormalizeRows:
    """Gives each row unit length, in the norm "l1", "l2" or "max"."""

    norm: str

    def transform(self, X: Matrix) -> Matrix:
        if self.norm != "l2" or sp.issparse(X) or X.dtype.kind != "f":
            return sklearn.preprocessing.normalize(X, self.norm)
        # The usual case is written out, as importing `normalize` takes longer than a small run.
        lengths = row_norms(X)
        return X / np.where(lengths < 10 * np.finfo(X.dtype).eps, 1, lengths)[:, None]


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


class _Unsupported(Exception):
    """A model, or a part of it, has no exact counterpart in arrays."""


def convert_to_arrays(classifier: Any) -> ArrayClassifier | None:
    """Convert a fitted classifier. Returns None unless every part of it can be converted.

    A model is recognised by the name of its class, and only its public attributes are read. So this
    also converts the records that `upgrade/model.py` reads from an older model's archive.
    """
    try:
        return _convert_classifier(classifier)
    except _Unsupported:
        return None


def _class_name(model: Any) -> str | None:
    """Return the class name, or None outside scikit-learn, as a subclass may predict otherwise."""
    kind = type(model)
    return kind.__name__ if kind.__module__.startswith("sklearn.") else None


def _convert_classifier(model: Any) -> ArrayClassifier:
    match _class_name(model):
        case "LogisticRegression" if _is_multinomial(model):
            return Logistic(model.classes_, model.coef_, model.intercept_)
        case "RandomForestClassifier" | "ExtraTreesClassifier":
            return _convert_trees(model, model.estimators_)
        case "DecisionTreeClassifier" | "ExtraTreeClassifier":
            return _convert_trees(model, [model])
        case "VotingClassifier" if model.voting == "soft":
            weights = None
            if model.weights is not None:
                pairs = zip(model.estimators, model.weights, strict=True)
                weights = [float(weight) for (_, voter), weight in pairs if voter != "drop"]
            voters = tuple(map(_convert_classifier, model.estimators_))
            return SoftVote(model.classes_, voters, weights)
        case "Pipeline":
            last = _convert_classifier(model.steps[-1][1])
            return TransformThenClassify(last.classes, _convert_steps(model.steps[:-1]), last)
    raise _Unsupported


def _is_multinomial(model: Any) -> bool:
    """Return whether the model's probabilities are the softmax of its logits.

    Before scikit-learn 1.8, `multi_class` or the liblinear solver could select one-vs-rest instead.
    """
    is_default = getattr(model, "multi_class", "auto") in ("auto", "deprecated")
    return is_default and (model.solver != "liblinear" or len(model.classes_) == 2)


def _convert_trees(model: Any, estimators: list[Any]) -> Forest:
    if getattr(model, "is_categorical_", None) is not None:  # Categories have no threshold.
        raise _Unsupported
    trees = [estimator.tree_ for estimator in estimators]

    def concatenate(attribute: str) -> np.ndarray:
        return np.concatenate([getattr(tree, attribute) for tree in trees])

    sizes = np.array([len(tree.feature) for tree in trees])
    starts = np.cumsum(sizes) - sizes
    children = np.column_stack([concatenate("children_left"), concatenate("children_right")])
    is_split = children[:, 0] >= 0
    children += np.repeat(starts, sizes)[:, None]
    n_leaves = np.cumsum(~is_split, dtype=np.int64)
    # Splits are numbered 0, 1, ... and leaves -1, -2, ...
    numbers = np.where(is_split, np.cumsum(is_split) - 1, -n_leaves).astype(np.int32)
    return Forest(
        classes=model.classes_,
        roots=numbers[starts],
        features=concatenate("feature")[is_split].astype(np.int32),
        thresholds=concatenate("threshold")[is_split],
        children=numbers[children[is_split]],
        leaves=np.concatenate([tree.value[tree.children_left < 0, 0] for tree in trees]),
    )


def _convert_steps(steps: list[tuple[str, Any]]) -> TransformChain:
    return TransformChain(tuple(_convert_transformer(step) for _, step in steps))


def _convert_transformer(model: Any) -> Transformer:
    if model in (None, "passthrough"):
        return TransformChain(())
    match _class_name(model):
        case "FunctionTransformer" if model.func is None:  # a fitted "passthrough"
            return TransformChain(())
        case "StandardScaler":
            scale = model.scale_ if model.with_std else np.ones(model.n_features_in_)
            return ScaleColumns(model.mean_ if model.with_mean else None, scale)
        case "Normalizer":
            return NormalizeRows(model.norm)
        case "TfidfTransformer" if model.use_idf and model.norm and not model.sublinear_tf:
            return TransformChain((ScaleColumns(None, 1 / model.idf_), NormalizeRows(model.norm)))
        case "TruncatedSVD":
            return Project(model.components_)
        case "ColumnTransformer":
            return _convert_column_transformer(model)
        case "Pipeline":
            return _convert_steps(model.steps)
    raise _Unsupported


def _convert_column_transformer(model: Any) -> TransformColumns:
    columns, transformers, weights = [], [], []
    for name, transformer, selection in model.transformers_:
        selection = selection if isinstance(selection, slice) else np.ravel(selection).tolist()
        selected = np.arange(model.n_features_in_)[selection]
        if transformer != "drop" and len(selected):
            columns.append(selected)
            transformers.append(_convert_transformer(transformer))
            weights.append(float((model.transformer_weights or {}).get(name, 1)))
    return TransformColumns(tuple(columns), tuple(transformers), weights)
