"""Choosing the rows to label next."""

from typing import Any

import numpy as np
import sklearn
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from measureprop.core.posterior import Posterior, TablePosterior
from measureprop.core.rows import LazyRows, Matrix, Rows, check_rows
from measureprop.estimators.base import PartlyLabelledClassifier
from measureprop.estimators.predictors import expand_binary_scores
from measureprop.graph.graph import Graph
from measureprop.graph.space import Space
from measureprop.runtime.threads import limit_threads, row_blocks
from measureprop.utils.checks import InputError, Seed, check_number
from measureprop.utils.warnings import filter_warnings

# Suggestions come from clustering the less certain half of the rows, within these bounds.
MIN_ROWS_PER_SUGGESTION = 20
MAX_CLUSTERED_ROWS = 50_000


def _compute_margins(posterior: Posterior, rows: np.ndarray) -> np.ndarray:
    """Return the gap between each row's two highest probabilities, without rounding it to 0."""

    def compute_margin(block: np.ndarray) -> np.ndarray:
        log_odds = np.sort(posterior.log_odds(block), axis=1)
        return -np.expm1(log_odds[:, -2]) / np.exp(log_odds).sum(axis=1)

    return posterior.map_rows(compute_margin, rows)


def _pick_representatives(points: Matrix, count: int, rng: np.random.RandomState) -> np.ndarray:
    """Return the sorted indices of `count` points, each the nearest to its cluster's centre."""
    with filter_warnings("ignore", ConvergenceWarning):  # Duplicates leave clusters empty.
        clusters = sklearn.cluster.KMeans(count, n_init=1, max_iter=20, random_state=rng).fit(
            points
        )
    blocks = row_blocks(points.shape[0], 4096)
    distance = np.concatenate([clusters.transform(points[block]).min(axis=1) for block in blocks])
    by_distance = np.argsort(distance, kind="stable")
    _, first_of_each = np.unique(clusters.labels_[by_distance], return_index=True)
    chosen = by_distance[first_of_each]
    spare = np.setdiff1d(np.arange(points.shape[0]), chosen)[: count - len(chosen)]
    return np.sort(np.concatenate([chosen, spare]))


def _suggest(
    posterior: Posterior,
    X: Rows,
    count: int,
    is_candidate: np.ndarray,
    graph: Graph | None,
    seed: Seed,
) -> np.ndarray:
    """Cluster the candidates with the smallest margins, and return one row of each cluster."""
    rows = np.flatnonzero(is_candidate)
    by_margin = rows[np.argsort(_compute_margins(posterior, rows), kind="stable")]
    if len(rows) <= count:
        return by_margin
    unsure = by_margin[: max(MIN_ROWS_PER_SUGGESTION * count, len(rows) // 2)]
    rng = check_random_state(seed)
    max_rows = max(MAX_CLUSTERED_ROWS, 2 * count)
    if len(unsure) > max_rows:
        unsure = unsure[np.sort(rng.choice(len(unsure), max_rows, replace=False))]
    shortlist = X[unsure]
    space = graph.geometry.space if graph and graph.geometry else Space.fit(shortlist)
    return unsure[_pick_representatives(space.embed(shortlist, np.float32), count, rng)]


def _predict_posterior(model: Any, X: Any) -> Posterior:
    if isinstance(model, Posterior):
        return model
    if isinstance(model, PartlyLabelledClassifier):
        check_is_fitted(model)
        return model.posterior_ if hasattr(model, "posterior_") else model.predict_posterior(X)
    if hasattr(model, "predict_proba"):
        probabilities = np.asarray(model.predict_proba(X), float)
    elif hasattr(model, "decision_function"):
        decisions = model.decision_function(X)
        probabilities = softmax(expand_binary_scores(decisions.reshape(len(decisions), -1)), axis=1)
    else:
        raise InputError(f"Suggestions need probabilities, which {type(model).__name__} lacks.")
    reached = np.ones(len(probabilities), bool)
    return TablePosterior(np.arange(probabilities.shape[1]), probabilities, np.asarray, reached)


def suggest_labels(
    model: Any,
    X: Any,
    n_suggestions: int,
    *,
    candidates: ArrayLike | None = None,
    graph: Graph | None = None,
    random_state: Seed = 0,
) -> np.ndarray:
    """Return rows worth labelling next: typical members of groups that the model is unsure of.

    Parameters
    ----------
    model : fitted classifier or Pipeline, or a Posterior over the rows of X
    X
        The rows that the model was fitted on, labelled or not.
    n_suggestions : int
    candidates : bool array of shape (n_samples,), optional
        The rows that could be labelled. Our estimators know which rows have a label already, and
        never suggest those. For a third-party classifier, pass the unlabelled rows here.
    graph : Graph, default the estimator's
        Rows are grouped by its distances or, without one, by Euclidean distance.
    random_state : int, RandomState or None

    Returns
    -------
    rows : ndarray of shape (n_suggestions,)
        The least certain comes first. There are fewer if the candidates run out.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from measureprop import MeasurePropagation
    >>> X, y = load_digits(return_X_y=True)
    >>> y[30:] = -1
    >>> y[suggest_labels(MeasurePropagation().fit(X, y), X, 3)]
    array([-1, -1, -1])
    """
    check_number("n_suggestions", n_suggestions, at_least=1, whole=True)
    while isinstance(model, sklearn.pipeline.Pipeline):
        X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    posterior = _predict_posterior(model, X)
    if not posterior.has_probabilities:
        raise InputError("Suggestions need probabilities, which this model doesn't give.")
    try:
        rows = X if isinstance(X, LazyRows) else check_rows(X)
    except InputError:  # Only the model can interpret X, so rows are grouped by its answers.
        rows = posterior.probabilities()
    knows_rows = isinstance(model, PartlyLabelledClassifier)
    is_candidate = ~model.labelled_ if knows_rows else np.ones(len(posterior), bool)
    shape = is_candidate.shape if candidates is None else np.shape(candidates)
    if rows.shape[0] != len(is_candidate) or shape != is_candidate.shape:
        raise InputError(
            f"X and candidates must have the {len(is_candidate)} rows that the model was fitted on."
        )
    if candidates is not None:
        is_candidate &= np.asarray(candidates, bool)
    graph = graph or (getattr(model, "graph_", None) if knows_rows else None)
    with limit_threads(model.n_jobs if knows_rows else None):
        return _suggest(posterior, rows, n_suggestions, is_candidate, graph, random_state)
