"""Rows of numbers in memory, as a source."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from measureprop.core.dataset import Dataset, Origin, split_by_label
from measureprop.core.holdout import Holdout, HoldoutShare
from measureprop.core.labels import encode_labels
from measureprop.core.rows import MatrixLike, checked_rows, rows_digest, snapshot_rows
from measureprop.features.loading import Context, Source
from measureprop.tables.output import ArrayOrigin


@dataclass(frozen=True)
class Arrays(Source):
    """The caller's X and y. `unlabeled`, None or NaN in `y` marks an unlabelled row."""

    X: MatrixLike
    y: Any = None
    unlabeled: object = -1
    holdout: HoldoutShare = "auto"
    origin: Origin = field(default_factory=lambda: ArrayOrigin(title="arrays", exports=True))

    def load(self, context: Context) -> Self:
        return self

    def to_training_set(self, seed: int) -> Dataset:
        """Make a data set to fit on, which needs labels of at least two classes."""
        dataset = Dataset.from_arrays(
            self.X,
            self.y,
            unlabeled=self.unlabeled,
            holdout=self.holdout,
            seed=seed,
            title=self.origin.title,
        )
        if not self.origin.exports:
            return dataset
        # The user's own rows are not a benchmark, even if all of them have labels.
        rows, holdout = snapshot_rows(dataset.rows), Holdout(self.holdout, seed)
        return replace(dataset, rows=rows, holdout=holdout, origin=self.origin).with_test_rows()

    def to_new_rows(self) -> Dataset:
        """Make a data set to apply a model to, which needs no labels and has no test rows."""
        rows = checked_rows(self.X)
        classes, labels = encode_labels(self.y, self.unlabeled, rows.shape[0])
        return Dataset(
            rows=snapshot_rows(rows),
            labels=labels,
            classes=classes.astype(str) if classes.dtype == object else classes,
            split=split_by_label(labels),
            fingerprint=rows_digest(rows),
            origin=replace(self.origin, exports=True),
        )
