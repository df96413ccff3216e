"""A quick supervised model, which shows what the labels achieve without the unlabelled rows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn.exceptions import ConvergenceWarning

from measureprop.core import feature_kinds
from measureprop.core.dataset import Dataset, without_labels
from measureprop.core.feature_kinds import hide_text_from, make_linear_scaler
from measureprop.core.rows import Matrix, Subset, hash_rows, iter_blocks, values_per_row
from measureprop.estimators.third_party import allowing_many_classes
from measureprop.metrics.confusion import Confusion, confusion, find_test_rows
from measureprop.runtime.cache import Cache
from measureprop.runtime.storage import Writer, digest, file_digest
from measureprop.utils.warnings import filter_warnings

# These limits keep the baseline's time to a small part of the run's.
MAX_ROWS = 20_000  # bounds both its training rows and its test rows
MAX_VALUES = 1 << 23  # bounds its training rows times their columns
# A forest is used up to this many training values, and up to this many values times classes, which
# takes a few tenths of a second. Beyond either, the baseline is logistic regression.
MAX_FOREST_VALUES = 300_000
MAX_FOREST_WORK = 2_000_000
MAX_ROWS_PER_TREE = 4000  # bounds each tree's bootstrap sample
MAX_LOGISTIC_ITERATIONS = 30
MAX_MAGNITUDE = 1e30  # Values are clipped to it, because a forest works in float32.


class Baseline(NamedTuple):
    """The name of the supervised model, and its confusions on the test rows."""

    name: str
    tested: Confusion


def _sample(rows: np.ndarray, max_rows: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:max_rows])


def _to_float32(block: Matrix) -> Matrix:
    if sp.issparse(block):
        return sp.csr_matrix(block, dtype=np.float32)
    return np.clip(block, -MAX_MAGNITUDE, MAX_MAGNITUDE, dtype=float).astype(np.float32)


def _choose_model(dataset: Dataset, n_labels: int, n_classes: int, seed: int) -> tuple[str, Any]:
    n_values, texts = n_labels * dataset.rows.shape[1], dataset.text_features
    is_small = n_values <= MAX_FOREST_VALUES and n_values * n_classes <= MAX_FOREST_WORK
    if is_small and not dataset.is_mainly_text:
        per_tree = min(n_labels, MAX_ROWS_PER_TREE)
        forest = sklearn.ensemble.RandomForestClassifier(max_samples=per_tree, random_state=seed)
        if texts:  # The many features of a name would crowd out the other columns.
            forest = hide_text_from(forest, texts)
        return "a random forest", forest
    scaler = make_linear_scaler(dataset.rows, texts)
    return "logistic regression", sklearn.pipeline.make_pipeline(
        scaler, sklearn.linear_model.LogisticRegression(max_iter=MAX_LOGISTIC_ITERATIONS)
    )


def _fit(dataset: Dataset, y: np.ndarray, seed: int) -> tuple[str, Any] | None:
    """Return the baseline's name and model, fitted on a sample of the labels if need be."""
    given = np.flatnonzero(y >= 0)
    row_size = max(values_per_row(dataset.rows), len(dataset.classes))
    training = _sample(given, min(MAX_ROWS, MAX_VALUES // row_size), seed)
    n_classes = len(np.unique(y[training]))
    if not dataset.has_features or n_classes < 2:
        return None
    name, model = _choose_model(dataset, len(training), n_classes, seed)
    if len(training) < len(given):
        name += f" on {len(training):,} of the labels"
    # The baseline stops early on purpose.
    with allowing_many_classes(), filter_warnings("ignore", ConvergenceWarning):
        return name, model.fit(_to_float32(dataset.rows[training]), y[training])


def score_supervised_baseline(
    dataset: Dataset, y: np.ndarray, seed: int, cache: Cache, folds: list[np.ndarray] | None = None
) -> Baseline | None:
    """Score the baseline on each of `folds` or else on the test rows, if it can be fitted.

    Its predictions are cached, so all methods that get the same labels share one baseline.
    """
    if folds is None:
        tested, rows = find_test_rows(dataset, y)
        splits = [(y, _sample(rows, MAX_ROWS, seed))]
    else:
        tested, splits = dataset, [(without_labels(y, fold), fold) for fold in folds]

    def predict(writer: Writer) -> None:
        predicted = []
        for given, scored in splits:
            if (fitted := _fit(dataset, given, seed)) is None:
                return
            name, model = fitted
            blocks = iter_blocks(Subset(tested.rows, scored))
            predicted += [model.predict(_to_float32(block)) for _, block in blocks]
        writer.info["name"] = name
        writer.save(predicted=np.concatenate(predicted))

    scored = [rows for _, rows in splits]
    texts = dataset.text_features, dataset.is_mainly_text
    # Rows outside the graph are hashed here, as nothing renews the fingerprint that a user gave.
    outside = None if tested is dataset else hash_rows(Subset(tested.rows, scored[0]))
    data = dataset.fingerprint, outside, len(dataset.classes), texts
    files = __file__, feature_kinds.__file__
    code = [file_digest(Path(name)) for name in files], sklearn.__version__
    key = digest(data, code, seed, folds is None, np.flatnonzero(y >= 0), y[y >= 0], *scored)
    entry = (cache if dataset.fingerprint else Cache(None)).get("baseline", key, predict)
    if "name" not in entry.info:
        return None
    truth = tested.labels[np.concatenate(scored)]
    return Baseline(entry.info["name"], confusion(dataset, truth, entry.arrays["predicted"]))
