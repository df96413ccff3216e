"""Giving each class a known share of the rows, by adding an offset to its scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop.utils.checks import InputError, warn

SAMPLE_ROWS = 100_000
MAX_STEPS = 200
DAMPING = 0.5  # all classes move at once, so whole steps would overshoot
WORTH_A_WARNING = 0.02  # A class that misses its size by this share of all rows is reported.
NOT_KEPT = "The class proportions could not be kept"


def label_proportions(labels: sp.csr_array) -> np.ndarray:
    counts = labels.sum(axis=0)
    return counts / counts.sum()


def checked_proportions(given: Any, classes: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
    """Return the shares that `class_proportions` asks for. `counts` are those of the labels."""
    if given is None:
        return None
    if isinstance(given, str) and given == "labels":
        return counts / counts.sum()
    names = classes.tolist()
    if isinstance(given, Mapping):
        if set(given) != set(names):
            raise InputError(
                f"class_proportions must name the classes {names}; it names {list(given)}."
            )
        given = [given[name] for name in names]
    try:
        sizes = np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"class_proportions must be numbers; got {given!r}.") from error
    if sizes.shape != classes.shape or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError(
            f"class_proportions must be a positive number for each of the {len(names)} classes; "
            f"got {given!r}."
        )
    return sizes / sizes.sum()


def offsets_for(scores: np.ndarray, wanted: np.ndarray, most_steps: int = MAX_STEPS) -> np.ndarray:
    """Find an offset for each class's scores, so that it wins the share `wanted` of the rows.

    Each step moves a class towards the offset that would be right if the others kept theirs.
    """
    by_class = np.ascontiguousarray(scores.T)
    n_classes, n_rows = by_class.shape
    offsets = np.zeros(n_classes, by_class.dtype)
    if not n_rows:
        return offsets
    n_lost = np.clip(np.rint(n_rows * (1 - wanted)), 1, max(n_rows - 1, 1)).astype(int)
    best_offsets, least_miss = offsets, np.inf
    for _ in range(most_steps):
        shifted = by_class + offsets[:, None]
        top = shifted.max(axis=0)
        is_top = shifted == top
        miss = np.abs(is_top.mean(axis=1) - wanted).sum()
        if miss < least_miss:
            best_offsets, least_miss = offsets, miss
        if miss <= max(1e-3, n_classes / (2 * n_rows)):
            break
        second = np.where(is_top, -np.inf, shifted).max(axis=0)
        second = np.where(is_top.sum(axis=0) > 1, top, second)
        leads = np.sort(shifted - np.where(is_top, second, top), axis=1)
        last_lost = leads[np.arange(n_classes), n_lost - 1]
        first_won = leads[np.arange(n_classes), np.minimum(n_lost, n_rows - 1)]
        offsets = offsets - DAMPING * (last_lost + first_won) / 2
    return best_offsets - best_offsets.mean()


def warn_unless_kept(best: np.ndarray, wanted: np.ndarray) -> None:
    """Warn if the predicted class codes `best` are far from having the shares `wanted`."""
    shares = np.bincount(best, minlength=len(wanted)) / len(best)
    worst = np.abs(shares - wanted).argmax()
    if abs(shares[worst] - wanted[worst]) > WORTH_A_WARNING + 1 / len(best):
        warn(
            f"{NOT_KEPT}: a class has {shares[worst]:.1%} of the rows "
            f"instead of {wanted[worst]:.1%}. The graph can't tell enough rows apart, or the "
            "labels contradict them."
        )
