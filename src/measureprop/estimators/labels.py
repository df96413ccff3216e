"""Turning labels and their weights into the distributions that the solvers take."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from measureprop.core.rows import MatrixLike
from measureprop.propagation.problem import check_labels, is_labelled
from measureprop.utils.checks import InputError, check_number

# Label smoothing for votes in log space. It is about the total probability that the neighbours of a
# labelled node give to the other classes.
LABEL_SMOOTHING = 0.01
# "balanced" adds this to each class's number of labels. Otherwise a class's only label would
# outvote dozens of others, and flood the graph around it.
PSEUDO_COUNT = 5
Interpolation = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def encode_distributions(
    codes: np.ndarray, n_classes: int, soft_labels: MatrixLike | None = None
) -> sp.csr_array:
    """Return each row's distribution over the classes, which is zero if its code is -1."""
    n_rows = len(codes)
    indptr = np.concatenate([np.zeros(1, np.int32), np.cumsum(codes >= 0, dtype=np.int32)])
    codes = codes[codes >= 0]
    distributions = sp.csr_array((np.ones(len(codes)), codes, indptr), (n_rows, n_classes))
    if soft_labels is None:
        return distributions
    soft = check_labels(soft_labels, n_rows, "soft_labels")
    if soft.shape[1] != n_classes:
        raise InputError(f"soft_labels has {soft.shape[1]} columns, but y has {n_classes} classes.")
    keeps_y = sp.diags_array((~is_labelled(soft)).astype(float))
    distributions = sp.csr_array(keeps_y @ distributions + soft)
    distributions.eliminate_zeros()
    return distributions


def check_class_weight(class_weight: Any, rules: Sequence[str]) -> None:
    """Raise unless it is None, a mapping from class to weight, or the name of one of the rules."""
    if isinstance(class_weight, Mapping):
        for name, weight in class_weight.items():
            check_number(f"class_weight of {name!r}", weight, at_least=0)
    elif class_weight is not None and not (isinstance(class_weight, str) and class_weight in rules):
        names = " or ".join(map(repr, rules))
        raise InputError(
            f"class_weight must be {names} or map classes to weights; got {class_weight!r}."
        )


def validate_sample_weight(sample_weight: ArrayLike | None, labelled: np.ndarray) -> np.ndarray:
    """Return a weight for each row, which is 0 for an unlabelled one."""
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
    if not weights.any():
        raise InputError("sample_weight is zero on every labelled row.")
    return weights


def _compute_class_weights(
    class_weight: Any, classes: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    """Return a weight for each class, whose numbers of labels are `masses`.

    Balanced weights are scaled so that the total weight equals the number of labels.
    """
    if class_weight == "balanced":
        shares = masses / (masses + PSEUDO_COUNT)
        return masses.sum() / (shares.sum() or 1) / (masses + PSEUDO_COUNT)
    names = classes.tolist()
    unknown = [name for name in class_weight if name not in names]
    # A fold may lack a class. As in scikit-learn, extra keys pass if every class has a weight.
    if unknown and not all(name in class_weight for name in names):
        raise InputError(f"class_weight names {unknown}, but the classes are {names}.")
    return np.array([class_weight.get(name, 1) for name in names], float)


def weigh_labels(
    labels: sp.csr_array, classes: np.ndarray, class_weight: Any, sample_weight: ArrayLike | None
) -> tuple[sp.csr_array, np.ndarray | None]:
    """Drop the labels of weight 0, and return each row's weight if any weighting was asked for."""
    if class_weight is None and sample_weight is None:
        return labels, None
    weights = validate_sample_weight(sample_weight, is_labelled(labels))
    if class_weight is not None:
        masses = weights @ labels / weights[weights > 0].mean()
        weights *= labels @ _compute_class_weights(class_weight, classes, masses)
    if np.count_nonzero(weights @ labels) < 2:
        raise InputError("The labels whose weight is above zero hold fewer than two classes.")
    kept = sp.csr_array(sp.diags_array((weights > 0).astype(float)) @ labels)
    kept.eliminate_zeros()
    return kept, weights


def interpolate(labels: np.ndarray, neutral: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Interpolate between labels and a neutral vote, for a method that averages distributions."""
    return strength * labels + (1 - strength) * neutral


def interpolate_logs(labels: np.ndarray, neutral: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Interpolate for a method that averages logarithms, in which a zero outvotes any weight."""
    votes = neutral ** (1 - strength) * ((1 + labels / LABEL_SMOOTHING) ** strength - strength)
    return votes / votes.sum(axis=1, keepdims=True)


def weaken_labels(
    labels: sp.csr_array, weights: np.ndarray, neutral: np.ndarray, mix: Interpolation
) -> sp.csr_array:
    """Move each label towards the distribution `neutral`. A lower weight moves it further.

    Weights on the objective's label term would have almost no effect, because that term is so much
    larger than the graph term that labelled nodes are in effect clamped. `neutral` is a single
    distribution, or one for each label.
    """
    rows = np.flatnonzero(is_labelled(labels))
    strength = weights[rows, None] / weights.max()
    votes = sp.coo_array(mix(labels[rows].toarray(), neutral, strength))
    return sp.csr_array((votes.data, (rows[votes.row], votes.col)), labels.shape)


def find_likeliest_classes(labels: sp.csr_array) -> np.ndarray:
    """Return each row's likeliest class, or -1 if it has no label."""
    rows, codes = np.flatnonzero(is_labelled(labels)), np.full(labels.shape[0], -1)
    codes[rows] = labels[rows].argmax(axis=1)
    return codes
