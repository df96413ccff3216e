"""Converting fitted scikit-learn models into those of `array_models.py`.

A model is recognised by the name of its class, and only its public attributes are read. So the
same code converts the records that `upgrade/skops_records.py` reads from an older model.
"""

from typing import Any

import numpy as np

from measureprop.storage.array_models import (
    ArrayClassifier,
    Forest,
    Logistic,
    NormalizeRows,
    Project,
    ScaleColumns,
    SoftVote,
    TransformChain,
    TransformColumns,
    Transformer,
    TransformThenClassify,
)


class _Unsupported(Exception):
    """A model, or a part of it, has no exact counterpart in arrays."""


def convert_to_arrays(classifier: Any) -> ArrayClassifier | None:
    """Convert a fitted classifier. Returns None unless every part of it can be converted."""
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
