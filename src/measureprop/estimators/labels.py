"""Turning labels and their weights into the distributions that the solvers take."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from measureprop.core.labels import classes_and_codes
from measureprop.core.rows import MatrixLike
from measureprop.propagation.problem import check_labels, is_labelled
from measureprop.utils.checks import InputError, check_number

DOUBT = 0.01  # about the probability that a labelled node's neighbours leave for the other classes
# "balanced" adds this to each class's number of labels. Otherwise a class's only label would
# outvote dozens of others, and flood the graph around it.
PSEUDO_COUNT = 5
Mix = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def encode_labels(
    y: ArrayLike | None, unlabeled: object, n_rows: int, soft_labels: MatrixLike | None = None
) -> tuple[np.ndarray, sp.csr_array]:
    """Return the sorted classes, and each row's distribution over them (zero if unlabelled)."""
    classes, codes = classes_and_codes(y, unlabeled, n_rows)
    indptr = np.concatenate([np.zeros(1, np.int32), np.cumsum(codes >= 0, dtype=np.int32)])
    codes = codes[codes >= 0]
    distributions = sp.csr_array((np.ones(len(codes)), codes, indptr), (n_rows, len(classes)))
    if soft_labels is None:
        return classes, distributions
    soft = check_labels(soft_labels, n_rows, "soft_labels")
    if soft.shape[1] != len(classes):
        raise InputError(
            f"soft_labels has {soft.shape[1]} columns, but y has {len(classes)} classes."
        )
    keeps_y = sp.diags_array((~is_labelled(soft)).astype(float))
    distributions = sp.csr_array(keeps_y @ distributions + soft)
    distributions.eliminate_zeros()
    return classes, distributions


def check_class_weight(class_weight: Any) -> None:
    if isinstance(class_weight, Mapping):
        for name, weight in class_weight.items():
            check_number(f"class_weight of {name!r}", weight, at_least=0)
    elif class_weight is not None and not (
        isinstance(class_weight, str) and class_weight == "balanced"
    ):
        raise InputError(
            f"class_weight must be 'balanced' or map classes to weights; got {class_weight!r}."
        )


def checked_sample_weight(sample_weight: ArrayLike | None, labelled: np.ndarray) -> np.ndarray:
    if sample_weight is None:
        return labelled.astype(float)
    try:
        weights = np.asarray(sample_weight, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must be numbers: {error}") from error
    if weights.shape not in ((), labelled.shape):
        raise InputError(
            f"sample_weight must have the shape {labelled.shape}; got {weights.shape}."
        )
    weights = np.where(labelled, weights, 0)
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise InputError("sample_weight must be finite and non-negative on the labelled rows.")
    return weights


def _weights_of_classes(class_weight: Any, classes: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """`masses` counts each class's labels. Balanced weights keep the total of all labels."""
    if class_weight == "balanced":
        shares = masses / (masses + PSEUDO_COUNT)
        return masses.sum() / (shares.sum() or 1) / (masses + PSEUDO_COUNT)
    names = classes.tolist()
    unknown = [name for name in class_weight if name not in names]
    # As in scikit-learn: a fold may lack a class, but then no other class lacks a weight.
    if unknown and not all(name in class_weight for name in names):
        raise InputError(f"class_weight names {unknown}, but the classes are {names}.")
    return np.array([class_weight.get(name, 1) for name in names], float)


def weigh_labels(
    labels: sp.csr_array, classes: np.ndarray, class_weight: Any, sample_weight: ArrayLike | None
) -> tuple[sp.csr_array, np.ndarray | None]:
    """Drop the labels of weight 0, and return each row's weight if any weighting was asked for."""
    if class_weight is None and sample_weight is None:
        return labels, None
    weights = checked_sample_weight(sample_weight, is_labelled(labels))
    if class_weight is not None:
        masses = weights @ labels / (weights[weights > 0].mean() if weights.any() else 1)
        weights *= labels @ _weights_of_classes(class_weight, classes, masses)
    if np.count_nonzero(weights @ labels) < 2:
        raise InputError("The labels whose weight is above zero hold fewer than two classes.")
    kept = sp.csr_array(sp.diags_array((weights > 0).astype(float)) @ labels)
    kept.eliminate_zeros()
    return kept, weights


def mixed(labels: np.ndarray, neutral: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Interpolate between labels and a neutral vote, for a method that averages distributions."""
    return strength * labels + (1 - strength) * neutral


def mixed_in_logs(labels: np.ndarray, neutral: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Interpolate for a method that averages logarithms, in which a zero outvotes any weight."""
    votes = neutral ** (1 - strength) * ((1 + labels / DOUBT) ** strength - strength)
    return votes / votes.sum(axis=1, keepdims=True)


def weakened(
    labels: sp.csr_array, weights: np.ndarray, neutral: np.ndarray, mix: Mix
) -> sp.csr_array:
    """Draw each label towards the distribution `neutral`, the further the lower its weight is.

    Weighing the labels' term of the objective would do next to nothing, since it outweighs the
    graph's so far that labels are as good as fixed. `neutral` is one row, or one for each label.
    """
    rows = np.flatnonzero(is_labelled(labels))
    strength = weights[rows, None] / weights.max()
    votes = sp.coo_array(mix(labels[rows].toarray(), neutral, strength))
    return sp.csr_array((votes.data, (rows[votes.row], votes.col)), labels.shape)


def mean_label_by_group(
    labels: sp.csr_array, weights: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return, for each label, the weighted mean of the labels in its group."""
    rows = np.flatnonzero(is_labelled(labels))
    _, group = np.unique(groups[rows], return_inverse=True)
    sums = (sp.csr_array((weights[rows], (group, np.arange(len(rows))))) @ labels[rows]).toarray()
    return (sums / sums.sum(axis=1, keepdims=True))[group]


def class_codes(labels: sp.csr_array) -> np.ndarray:
    """Return each row's likeliest class, or -1 if it has no label."""
    rows, codes = np.flatnonzero(is_labelled(labels)), np.full(labels.shape[0], -1)
    codes[rows] = labels[rows].argmax(axis=1)
    return codes
