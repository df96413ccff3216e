"""Finding the given labels that are most likely wrong."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from measureprop.core.sequences import mark_segment_starts
from measureprop.estimators.method import as_estimator
from measureprop.graph.graph import Graph
from measureprop.model_selection.held_out import HeldOut
from measureprop.model_selection.on_arrays import out_of_fold
from measureprop.utils.checks import Seed, check_number


def rank_suspects(
    held: HeldOut, count: int, follows: np.ndarray | None = None, min_lead: float = -np.inf
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Rank labels by how far the likeliest other class leads them in log odds, the worst first.

    With `follows`, a label is a whole segment of frames. Only leads above `min_lead` are listed.
    Returns each label's first row, its number of rows, and the columns of a table of suspects.
    """
    starts = np.arange(len(held.rows))
    if follows is not None:
        starts = np.flatnonzero(mark_segment_starts(held.rows, held.truth, follows))
    lengths, given = np.diff(starts, append=len(held.rows)), held.truth[starts]
    logs = log_softmax(np.add.reduceat(held.log_probabilities(), starts) / lengths[:, None], axis=1)
    is_given = given[:, None] == np.arange(logs.shape[1])
    leads = np.where(is_given, -np.inf, logs).max(axis=1) - logs[is_given]
    # The mean over a longer segment is more reliable.
    ranked = np.argsort(-leads * np.sqrt(lengths), kind="stable")
    ranked = ranked[leads[ranked] > min_lead][:count]
    columns = {
        "given_label": held.classes[given[ranked]],
        "prediction": held.classes[logs[ranked].argmax(axis=1)],
        "given_probability": np.exp(logs[is_given][ranked]).round(6),
    }
    return held.rows[starts[ranked]], lengths[ranked], columns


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
    is_learnt = as_estimator(model).resolve_graph_settings().depends_on_labels
    if not isinstance(graph, Graph) or (is_learnt and graph.geometry):
        graph = None  # Its coordinates were learnt from the labels that are to be judged.
    held = out_of_fold(model, X, y, graph=graph, random_state=random_state)
    return rank_suspects(held, n)[0]
