"""Giving each class a known share of the rows, by adding an offset to its scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from measureprop.utils.checks import InputError, warn

SAMPLE_ROWS = 100_000  # The offsets are fitted on a sample of at most this many rows.
MAX_STEPS = 200
DAMPING = 0.5  # All offsets move at once, so full steps would overshoot.
MAX_SHARE_ERROR = 0.02  # A class whose share is further than this from its target gets a warning.
PROPORTIONS_WARNING = "The class proportions could not be kept"


def count_proportions(labels: sp.csr_array) -> np.ndarray:
    """Return each class's share of a matrix of labels, of shape (n_rows, n_classes)."""
    counts = labels.sum(axis=0)
    return counts / counts.sum()


def check_proportions(given: Any, classes: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
    """Return the shares that `class_proportions` asks for. `counts` counts the labels."""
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


def fit_offsets(scores: np.ndarray, wanted: np.ndarray, max_steps: int = MAX_STEPS) -> np.ndarray:
    """Find an offset for each class's scores, so that it wins the share `wanted` of the rows.

    Each step moves every offset towards the value that would be right if the others stayed fixed.
    That value lies halfway between the margins of the last row that the class should lose and of
    the first that it should win.
    """
    by_class = np.ascontiguousarray(scores.T)
    n_classes, n_rows = by_class.shape
    offsets = np.zeros(n_classes, by_class.dtype)
    if not n_rows:
        return offsets
    n_to_lose = np.clip(np.rint(n_rows * (1 - wanted)), 1, max(n_rows - 1, 1)).astype(int)
    best_offsets, min_error = offsets, np.inf
    for _ in range(max_steps):
        shifted = by_class + offsets[:, None]
        top = shifted.max(axis=0)
        is_top = shifted == top
        error = np.abs(is_top.mean(axis=1) - wanted).sum()
        if error < min_error:
            best_offsets, min_error = offsets, error
        if error <= max(1e-3, n_classes / (2 * n_rows)):
            break
        runner_up = np.where(is_top, -np.inf, shifted).max(axis=0)
        runner_up = np.where(is_top.sum(axis=0) > 1, top, runner_up)
        margins = np.sort(shifted - np.where(is_top, runner_up, top), axis=1)
        last_lost = margins[np.arange(n_classes), n_to_lose - 1]
        first_won = margins[np.arange(n_classes), np.minimum(n_to_lose, n_rows - 1)]
        offsets = offsets - DAMPING * (last_lost + first_won) / 2
    return best_offsets - best_offsets.mean()


def warn_if_proportions_missed(best: np.ndarray, wanted: np.ndarray) -> None:
    """Warn if the shares of the predicted class codes `best` are far from `wanted`."""
    shares = np.bincount(best, minlength=len(wanted)) / len(best)
    worst = np.abs(shares - wanted).argmax()
    if abs(shares[worst] - wanted[worst]) > MAX_SHARE_ERROR + 1 / len(best):
        warn(
            f"{PROPORTIONS_WARNING}: a class has {shares[worst]:.1%} of the rows "
            f"instead of {wanted[worst]:.1%}. The graph can't tell enough rows apart, or the "
            "labels contradict them."
        )
