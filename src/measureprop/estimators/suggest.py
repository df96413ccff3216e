"""Which rows to label next."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from measureprop._checks import InputError, check_number
from measureprop._threads import limit_threads, row_blocks
from measureprop.graph.space import Space

SHORTLIST = 20  # rows for each suggestion
MOST_SHORTLISTED = 50_000


def suggest_labels(
    model: Any, X: Any, n_suggestions: int, *, candidates: Any = None, random_state: Any = 0
) -> np.ndarray:
    """Rows worth labelling next: typical members of distinct groups that the model is unsure of.

    Parameters
    ----------
    model : a fitted measureprop estimator
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows that it was fitted on.
    n_suggestions : int
    candidates : bool array of shape (n_samples,), optional
        The rows that could be labelled. Rows that already are never come back.
    random_state : int, RandomState or None

    Returns
    -------
    rows : ndarray of shape (n_suggestions,)
        Least certain first; fewer if there are no more candidates.
    """
    check_is_fitted(model)
    check_number("n_suggestions", n_suggestions, at_least=1, whole=True)
    X, free = model._checked_rows(X, reset=False), ~model._labelled
    if X.shape[0] != len(free) or (candidates is not None and np.shape(candidates) != free.shape):
        raise InputError(
            f"X and candidates must have the {len(free)} rows that the model was fitted on."
        )
    rows = np.flatnonzero(free if candidates is None else free & np.asarray(candidates, bool))
    margin = np.empty(len(rows))
    visits = np.argsort(
        model.graph_._position[rows] if hasattr(model, "graph_") else rows
    )  # as they lie on disk
    for block in row_blocks(len(rows), 16384):
        best = np.sort(model._training_probabilities(X, rows[visits[block]]), axis=1)
        margin[visits[block]] = best[:, -1] - best[:, -2]
    unsure = np.argsort(margin, kind="stable")[: max(SHORTLIST * n_suggestions, len(rows) // 2)]
    if len(rows) <= n_suggestions:
        return rows[unsure]
    rng = check_random_state(random_state)
    size = max(MOST_SHORTLISTED, 2 * n_suggestions)
    if len(unsure) > size:
        unsure = unsure[np.sort(rng.choice(len(unsure), size, replace=False))]
    geometry = getattr(getattr(model, "graph_", None), "_geometry", None)
    shortlist = X[rows[unsure]]
    points = (geometry.space if geometry else Space.fit(shortlist)).embed(shortlist, np.float32)
    with limit_threads(model.n_jobs), warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", ConvergenceWarning
        )  # duplicates leave groups empty; filled below
        groups = KMeans(n_suggestions, n_init=1, max_iter=20, random_state=rng).fit(points)
        distance = np.concatenate(
            [
                groups.transform(points[block]).min(axis=1)
                for block in row_blocks(points.shape[0], 4096)
            ]
        )
    by_distance = np.argsort(distance, kind="stable")
    chosen = by_distance[np.unique(groups.labels_[by_distance], return_index=True)[1]]
    spare = np.setdiff1d(np.arange(len(unsure)), chosen)[: n_suggestions - len(chosen)]
    return rows[unsure[np.sort(np.concatenate([chosen, spare]))]]
