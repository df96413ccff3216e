"""Which rows to label next."""

from __future__ import annotations

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from measureprop._checks import InputError, Seed, check_number
from measureprop._rows import LazyRows, Matrix, MatrixLike, Rows
from measureprop._threads import limit_threads, row_blocks
from measureprop.estimators.base import GraphClassifier, PartlyLabelledClassifier
from measureprop.graph.graph import Graph
from measureprop.graph.search.neighbors import checked_points
from measureprop.graph.space import Space
from measureprop.posterior import Posterior

SHORTLIST = 20  # rows for each suggestion
MOST_SHORTLISTED = 50_000


def _margins(posterior: Posterior, rows: np.ndarray) -> np.ndarray:
    def margin(block: np.ndarray) -> np.ndarray:
        """Between the two highest probabilities, also where these round to the same."""
        log_odds = np.sort(posterior.log_odds(block), axis=1)
        return -np.expm1(log_odds[:, -2]) / np.exp(log_odds).sum(axis=1)

    return posterior.per_row(margin, rows)


def _typical_members(points: Matrix, count: int, rng: np.random.RandomState) -> np.ndarray:
    """The sorted places of `count` points, each the nearest to the centre of its cluster."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # duplicates leave clusters empty
        clusters = KMeans(count, n_init=1, max_iter=20, random_state=rng).fit(points)
    blocks = row_blocks(points.shape[0], 4096)
    distance = np.concatenate([clusters.transform(points[block]).min(axis=1) for block in blocks])
    by_distance = np.argsort(distance, kind="stable")
    _, first_of_each = np.unique(clusters.labels_[by_distance], return_index=True)
    chosen = by_distance[first_of_each]
    spare = np.setdiff1d(np.arange(points.shape[0]), chosen)[: count - len(chosen)]
    return np.sort(np.concatenate([chosen, spare]))


def _suggest(
    posterior: Posterior, X: Rows, count: int, free: np.ndarray, graph: Graph | None, seed: Seed
) -> np.ndarray:
    rows = np.flatnonzero(free)
    by_doubt = rows[np.argsort(_margins(posterior, rows), kind="stable")]
    if len(rows) <= count:
        return by_doubt
    unsure = by_doubt[: max(SHORTLIST * count, len(rows) // 2)]
    rng = check_random_state(seed)
    most = max(MOST_SHORTLISTED, 2 * count)
    if len(unsure) > most:
        unsure = unsure[np.sort(rng.choice(len(unsure), most, replace=False))]
    shortlist = X[unsure]
    space = graph.geometry.space if graph and graph.geometry else Space.fit(shortlist)
    return unsure[_typical_members(space.embed(shortlist, np.float32), count, rng)]


def suggest_labels(
    model: PartlyLabelledClassifier | Posterior,
    X: MatrixLike,
    n_suggestions: int,
    *,
    candidates: ArrayLike | None = None,
    graph: Graph | None = None,
    random_state: Seed = 0,
) -> np.ndarray:
    """Rows worth labelling next: typical members of distinct groups that the model is unsure of.

    Parameters
    ----------
    model : a fitted measureprop estimator, or a Posterior over the rows of X
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows that it was fitted on.
    n_suggestions : int
    candidates : bool array of shape (n_samples,), optional
        The rows that could be labelled. Those that an estimator had labels for never come back.
    graph : Graph, default the estimator's
        Rows are grouped by its distances, or without one by Euclidean distance.
    random_state : int, RandomState or None

    Returns
    -------
    rows : ndarray of shape (n_suggestions,)
        Least certain first; fewer if there are no more candidates.
    """
    check_number("n_suggestions", n_suggestions, at_least=1, whole=True)
    rows = X if isinstance(X, LazyRows) else checked_points(X)
    if isinstance(model, Posterior):
        posterior = model
        free = np.ones(len(posterior), bool)
        threads = None
    else:
        check_is_fitted(model)
        free = ~model.labelled_
        threads = model.n_jobs
        if isinstance(model, GraphClassifier):
            posterior = model.posterior_
            graph = graph or model.graph_
        else:
            posterior = model.predict_posterior(X)
    if not posterior.has_probabilities:
        raise InputError("Suggestions need probabilities, which this model doesn't give.")
    if rows.shape[0] != len(free) or (
        candidates is not None and np.shape(candidates) != free.shape
    ):
        raise InputError(
            f"X and candidates must have the {len(free)} rows that the model was fitted on."
        )
    if candidates is not None:
        free &= np.asarray(candidates, bool)
    with limit_threads(threads):
        return _suggest(posterior, rows, n_suggestions, free, graph, random_state)
