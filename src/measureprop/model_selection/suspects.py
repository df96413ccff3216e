"""Finding the given labels that are most likely wrong."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from measureprop.core.sequences import mark_segment_starts
from measureprop.graph.graph import Graph
from measureprop.graph.settings import WEIGHTED
from measureprop.model_selection.held_out import HeldOut, out_of_fold
from measureprop.utils.checks import Seed, check_number


class Suspects(NamedTuple):
    """Doubtful labels, the most doubtful first. In speech, a label is a whole segment."""

    first_rows: np.ndarray
    lengths: np.ndarray  # in rows
    columns: dict[str, np.ndarray]  # the given label, the prediction, and the former's probability


def rank_suspects(held: HeldOut, count: int, follows: np.ndarray | None = None) -> Suspects:
    """Rank labels by how far the likeliest other class leads them, in log odds."""
    starts = np.arange(len(held.rows))
    if follows is not None:
        starts = np.flatnonzero(mark_segment_starts(held.rows, held.truth, follows))
    lengths, given = np.diff(starts, append=len(held.rows)), held.truth[starts]
    logs = log_softmax(np.add.reduceat(held.log_probabilities(), starts) / lengths[:, None], axis=1)
    is_given = given[:, None] == np.arange(logs.shape[1])
    leads = np.where(is_given, -np.inf, logs).max(axis=1) - logs[is_given]
    # The mean over a longer segment is more reliable.
    ranked = np.argsort(-leads * np.sqrt(lengths), kind="stable")[:count]
    columns = {
        "given_label": held.classes[given[ranked]],
        "prediction": held.classes[logs[ranked].argmax(axis=1)],
        "given_probability": np.exp(logs[is_given][ranked]).round(6),
    }
    return Suspects(held.rows[starts[ranked]], lengths[ranked], columns)


def contradicted_rows(held: HeldOut) -> list[int]:
    """Return the rows for which another class is over ten times as likely, worst first."""
    logs = held.log_probabilities()
    leads = logs.max(axis=1) - logs[np.arange(len(logs)), held.truth]
    ranked = np.argsort(-leads, kind="stable")
    return held.rows[ranked[leads[ranked] > np.log(10)]].tolist()


def suspect_labels(
    model: Any, X: Any, y: ArrayLike, n: int, *, random_state: Seed = 0
) -> np.ndarray:
    """Return the `n` labelled rows whose labels are most likely wrong, the most doubtful first.

    Each label is judged by a fit that did not see it. A class's only label can't be judged.

    Parameters
    ----------
    model : classifier, Pipeline or Method
        It is not changed. If it was fitted with a graph, that graph is used again.
    X, y
        As its `fit` takes them.
    n : int
    random_state : int, RandomState or None
        Shuffles the labels into folds.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from measureprop import MeasurePropagation
    >>> X, y = load_iris(return_X_y=True)
    >>> y[7] = 2
    >>> suspect_labels(MeasurePropagation(), X, y, 1)
    array([7])
    """
    check_number("n", n, at_least=1, whole=True)
    graph = getattr(model, "graph_", None)
    knows_labels = getattr(model, "covariance", None) == WEIGHTED
    graph = graph if isinstance(graph, Graph) and not (knows_labels and graph.geometry) else None
    held = out_of_fold(model, X, y, graph=graph, random_state=random_state)
    return rank_suspects(held, n).first_rows
