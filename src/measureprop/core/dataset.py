"""The Dataset that every source produces, the split of its rows, and draws of its labels."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from measureprop.core.column_scales import ColumnScales
from measureprop.core.edges import edges_to_matrix
from measureprop.core.feature_kinds import are_counts, have_unit_length
from measureprop.core.holdout import Holdout, HoldoutShare, check_holdout
from measureprop.core.labels import check_class_count, encode_training_labels
from measureprop.core.rows import (
    LazyRows,
    MatrixLike,
    RawRows,
    Rows,
    check_rows,
    hash_rows,
    snapshot_rows,
)
from measureprop.runtime.storage import digest
from measureprop.utils.checks import InputError, setting

# The roles of a row in `Dataset.split`.
POOL = 0  # Its label may be drawn and given to the method.
DEV = 1  # Its label is used to choose methods and settings.
TEST = 2  # Its label is used to score the result.
UNLABELED = 3
# Only the final fit gets its label, because a fixed split omits it or its recording is a duplicate.
SPARE = 4


@dataclass(kw_only=True)
class Origin:
    """Where a data set came from.

    The subclasses for tables, arrays and speech add what they need to write predictions in the
    terms of their input, such as a table's id columns or a corpus's recordings.
    """

    kind: ClassVar[str] = "rows"  # chooses the workflow
    graph_defaults: ClassVar[dict[str, Any]] = {}  # what the graph's "auto" settings mean here

    title: str = ""
    caveat: str = ""  # a sentence that must accompany every figure measured on this data
    details: dict[str, Any] = field(default_factory=dict)  # goes into `data` in result.json
    exports: bool = False  # True for a user's data that is to be labelled, False for a benchmark
    encoder: Any = None  # the fitted `Encoder` that made the rows; None for a caller's own arrays
    column_names: list[str] = field(default_factory=list)  # of the leading, numeric columns
    text_encoding: str = "utf-8"  # the user's text was read in it, and is written back in it
    scored_as: np.ndarray | None = None  # each class's name in scoring, as TIMIT folds 48 into 39

    def describe_rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns by which the user can find these rows in the input."""
        return {"row": rows}

    def describe_segments(self, first: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
        """Describe the runs that start at the rows `first`. Only speech has runs of several."""
        return self.describe_rows(first)

    def like_input(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Adapt a result that is indexed by row number to the input's index and missing values."""
        return frame


def split_by_label(labels: np.ndarray) -> np.ndarray:
    """Return the split in which every labelled row is in the pool."""
    return np.where(labels < 0, np.int8(UNLABELED), np.int8(POOL))


def _check_mask(name: str, mask: ArrayLike | None, labels: np.ndarray) -> np.ndarray:
    if mask is None:
        return np.zeros(len(labels), bool)
    mask = np.asarray(mask)
    if mask.shape != labels.shape or mask.dtype != bool:
        raise InputError(f"{name} must be a boolean mask of {len(labels)} rows.")
    if (labels[mask] < 0).any():
        raise InputError(f"Every {name} row needs a label to be scored against.")
    return mask


def checked_groups(groups: ArrayLike, n_rows: int, name: str) -> np.ndarray:
    """Validate the user's groups, and return a copy. Error messages refer to them as `name`."""
    groups = np.array(groups)
    if groups.shape != (n_rows,):
        raise InputError(f"{name} must have one entry for each of {n_rows} rows.")
    if (is_missing := pd.isna(groups)).any():
        raise InputError(f"{name} has no value for row {is_missing.argmax()}. Give it a group.")
    return groups.astype(str) if groups.dtype == object else groups


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Rows, their known labels, and what each row is for.

    Make one with `Dataset.from_arrays`. The fields serve the built-in sources, and may change.

    Examples
    --------
    >>> import numpy as np
    >>> dataset = Dataset.from_arrays(np.eye(4), ["b", "a", None, "a"], holdout=0)
    >>> dataset.classes.tolist(), dataset.labels.tolist()
    (['a', 'b'], [1, 0, -1, 0])
    """

    rows: Rows  # the nodes of the graph
    labels: np.ndarray  # each row's index in `classes`, or -1
    classes: np.ndarray
    split: np.ndarray  # POOL, DEV, TEST, UNLABELED or SPARE for each row
    fingerprint: str  # a hash of the rows and any weights, but not of the labels or the seed
    origin: Origin = field(default_factory=Origin)
    # How the test rows are chosen. A `Holdout` draws them from the labelled rows. With "hidden",
    # the labels that a run doesn't draw are tested too. None means that `split` is fixed.
    holdout: Holdout | Literal["hidden"] | None = None
    outside: "Dataset | None" = None  # test rows that stay out of the graph
    groups: np.ndarray | None = None  # such as recordings; the rows of one are held out together
    follows: np.ndarray | None = None  # whether a row is the next frame after the row before
    weights: sp.csr_array | None = None  # the user's own graph
    column_scales: ColumnScales | None = None  # for a table that has more than numbers

    def __post_init__(self) -> None:
        check_class_count(len(self.classes), f"The labels of {self.title}")
        if not self.rows.shape[0] == len(self.labels) == len(self.split):
            raise InputError("A data set's rows, labels and split must have the same length.")

    @classmethod
    def from_arrays(
        cls,
        X: MatrixLike,
        y: ArrayLike,
        *,
        edges: MatrixLike | None = None,
        dev: ArrayLike | None = None,
        test: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        unlabeled: object = -1,
        holdout: HoldoutShare = "auto",
        seed: int = 0,
        title: str = "arrays",
    ) -> Self:
        """Make a data set whose rows are all in the graph. A run labels those that have no label.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Classes, with `unlabeled`, None or NaN for the rest.
        edges : array of shape (n_edges, 2) or (n_edges, 3), or sparse matrix, optional
            Your own graph: pairs of row numbers with any weights, or an adjacency matrix.
        dev : bool array of shape (n_samples,), optional
            The rows that settings are chosen on. Without any, the given labels are cross-validated.
        test : bool array of shape (n_samples,), optional
            The rows that the result is scored on. By default those whose labels the run hides, if
            every row has a label, and otherwise the share `holdout` of the labelled ones.
        groups : array of shape (n_samples,), optional
            Rows of one group are held out together. A method whose `fit` takes `groups` gets them.
        unlabeled : object
        holdout : float or "auto"
            The share of the labels to score on. "auto" holds out a fifth or, with up to 1,000
            labels, scores all of them by five-fold cross-validation.
        seed : int
            Chooses the rows held out.
        title : str
            Names the data in every result.
        """
        check_holdout(holdout)
        rows = check_rows(X)
        columns = list(map(str, X.columns)) if isinstance(X, pd.DataFrame) else []
        try:
            classes, labels = encode_training_labels(y, unlabeled, rows.shape[0])
        except ValueError as error:
            raise InputError(str(error)) from error
        is_dev = _check_mask("dev", dev, labels)
        is_test = _check_mask("test", test, labels)
        if (is_dev & is_test).any():
            raise InputError("No row may be in both dev and test.")

        is_complete = bool((labels >= 0).all())
        drawn_holdout: Holdout | Literal["hidden"] = (
            "hidden" if is_complete else Holdout(holdout, seed)
        )
        split = split_by_label(labels)
        split[is_dev] = DEV
        split[is_test] = TEST
        dataset = cls(
            rows=rows,
            labels=labels,
            classes=classes.astype(str) if classes.dtype == object else classes,
            split=split,
            fingerprint=hash_rows(rows),
            origin=Origin(title=title, exports=not is_complete, column_names=columns),
            holdout=None if test is not None else drawn_holdout,
            groups=None if groups is None else checked_groups(groups, len(labels), "groups"),
        )
        return dataset.with_test_rows().with_edges(edges)

    def with_test_rows(self) -> Self:
        """Return the data set with test rows that its `holdout` draws from the labelled ones."""
        if not isinstance(self.holdout, Holdout):
            return self
        split = np.where(self.split == TEST, np.int8(POOL), self.split)
        split[self.holdout.draw(np.where(split == POOL, self.labels, -1), self.groups)] = TEST
        return replace(self, split=split)

    def with_own_rows(self) -> Self:
        """Copy the rows, which the caller may change later, and hash their present values."""
        if isinstance(self.rows, LazyRows):
            return self
        rows = snapshot_rows(check_rows(self.rows))
        key = hash_rows(rows)
        key = key if self.weights is None else digest(key, hash_rows(self.weights))
        return replace(self, rows=rows, fingerprint=key)

    def with_edges(self, edges: MatrixLike | None, name: str = "edges") -> Self:
        """Return the data set with a graph as `from_arrays` takes it, which errors call `name`."""
        if edges is None:
            return self
        weights = edges_to_matrix(edges, len(self.labels), name)
        key = digest(self.fingerprint, hash_rows(weights))
        return replace(self, weights=weights, fingerprint=key)

    def with_given_labels(self, y: np.ndarray) -> Self:
        """Return the data set with the labels in `y` as the truth of their rows, even if wrong.

        Folds are scored against `labels`, so tuning would otherwise see through any label noise.
        """
        rows = np.flatnonzero(y >= 0)
        if np.array_equal(y[rows], self.labels[rows]):
            return self
        return replace(self, labels=np.where(y >= 0, y, self.labels))

    def with_origin(self, **changes: Any) -> Self:
        """Return the data set with these fields of its origin replaced."""
        return replace(self, origin=replace(self.origin, **changes))

    @property
    def kind(self) -> str:
        """Either "rows" or "speech". With it, a data set can stand in for a `Source`."""
        return self.origin.kind

    @property
    def graph_defaults(self) -> dict[str, Any]:
        return self.origin.graph_defaults

    @property
    def title(self) -> str:
        return self.origin.title

    @property
    def details(self) -> dict[str, Any]:
        """How the input was read, such as the role of each column or the files left out."""
        return self.origin.details

    @property
    def text_features(self) -> list[slice]:
        """The columns that encode text. Without a table, all do if they are counts or TF-IDF."""
        if self.column_scales and self.column_scales.texts:
            return [column.features for column in self.column_scales.texts]
        is_numeric = not (self.is_speech or isinstance(self.rows, RawRows))
        are_text = is_numeric and (are_counts(self.rows) or have_unit_length(self.rows))
        return [slice(0, self.rows.shape[1])] if are_text else []

    @property
    def is_mainly_text(self) -> bool:
        """Whether the features hold text, other than short names beside a table's other columns."""
        texts = self.column_scales.texts if self.column_scales else []
        if texts and texts[0].features.start:
            return not all(column.is_name for column in texts)
        return bool(self.text_features)

    @property
    def is_speech(self) -> bool:
        """Whether the rows are frames of recordings, in time order."""
        return self.follows is not None

    @property
    def has_features(self) -> bool:
        """Whether the rows hold features, and don't only stand for the nodes of a given graph."""
        return self.details.get("has_features", True)

    def description(self) -> dict[str, Any]:
        """Summarise the data for result.json. The fingerprint covers the labels and split too."""
        counts = np.bincount(self.split, minlength=4)
        outside_labels = None if self.outside is None else self.outside.labels
        n_outside = 0 if outside_labels is None else len(outside_labels)
        # A table's classes are hashed as text, whatever the type of its cells.
        names = list(self.details.get("rows_by_class", self.classes.tolist()))
        labels = (self.labels, self.split, outside_labels, names)
        fingerprint = digest(self.fingerprint, *labels)
        return {
            "title": self.title,
            "caveat": self.origin.caveat,
            "fingerprint": fingerprint,
            "content_fingerprint": digest(  # leaves out the split, so that all seeds share it
                self.fingerprint,
                self.labels,
                outside_labels,
                names,
                self.details.get("groups_fingerprint"),
            ),
            "graph_rows": int(self.rows.shape[0]),
            "columns": int(self.rows.shape[1]),
            "classes": len(self.classes),
            "pool_rows": int(counts[POOL]),
            "dev_rows": int(counts[DEV]),
            "test_rows": int(counts[TEST] + n_outside),
            "unlabeled_rows": int(counts[UNLABELED]),
            **self.details,
        }


def draw_per_class(shuffled: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` rows of each class among the rows `shuffled`."""
    labels = labels[shuffled]
    return np.concatenate([shuffled[labels == label][:count] for label in np.unique(labels)])


def _draw_whole_groups(dataset: Dataset, fraction: float, rng: np.random.Generator) -> np.ndarray:
    if dataset.groups is None:
        raise InputError(
            f"{setting('draw', 'utterances')} needs speech or groups, and {dataset.title} "
            "has neither."
        )
    pool = np.flatnonzero(dataset.split == POOL)
    groups = rng.permutation(np.unique(dataset.groups[pool]))
    return pool[np.isin(dataset.groups[pool], groups[: max(1, round(fraction * len(groups)))])]


def draw_labelled(
    dataset: Dataset,
    *,
    fraction: float,
    labels_per_class: int | None,
    seed: int,
    whole_groups: bool = False,
) -> np.ndarray:
    """Return the sorted rows that keep their labels. For one seed, a draw holds smaller ones."""
    pool = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.split == POOL))
    if not len(pool):
        raise InputError(f"{dataset.title} has no labelled rows to learn from.")
    if whole_groups:
        drawn = _draw_whole_groups(dataset, fraction, np.random.default_rng(seed))
    elif labels_per_class is None:
        drawn = pool[: round(fraction * len(pool))]
    else:
        drawn = draw_per_class(pool, dataset.labels, labels_per_class)
    if len(np.unique(dataset.labels[drawn])) < 2:
        raise InputError(
            f"The {len(drawn)} labels drawn from a pool of {len(pool):,} hold fewer than two "
            "classes. Raise fraction, use labels_per_class, or label another class."
        )
    return np.sort(drawn)


def given_labels(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Return the y that a method sees: the class codes of `rows`, and -1 elsewhere."""
    y = np.full(len(dataset.labels), -1, np.int32)
    y[rows] = dataset.labels[rows]
    return y


def without_labels(y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a copy of `y` in which these rows are unlabelled."""
    fewer = y.copy()
    fewer[rows] = -1
    return fewer
