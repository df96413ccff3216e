"""A data set from the user's own code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sklearn.utils import Bunch

from measureprop.core.dataset import Dataset, Origin
from measureprop.core.holdout import HoldoutShare, check_holdout
from measureprop.core.rows import LazyRows, hash_rows
from measureprop.features.loading import Context, Source
from measureprop.runtime.storage import digest
from measureprop.tables.source import Arrays
from measureprop.utils.checks import InputError


@dataclass(frozen=True, kw_only=True)
class FunctionSource(Source):
    """A source whose `function` returns (X, y) or a `Dataset`. `code` is a hash of its code."""

    function: Callable[[], Any]
    title: str
    code: str
    unlabeled: int | str | None = -1
    holdout: HoldoutShare = "auto"

    def __post_init__(self) -> None:
        check_holdout(self.holdout)

    def load(self, context: Context) -> Arrays | Dataset:
        answer = self.function()
        if isinstance(answer, Dataset):
            # The user may have left the fingerprint constant, so the code and the rows are added.
            content = None if isinstance(answer.rows, LazyRows) else hash_rows(answer.rows)
            return replace(answer, fingerprint=digest(answer.fingerprint, self.code, content))
        if isinstance(answer, Bunch):  # from scikit-learn's loaders
            answer = (answer.data, answer.target)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise InputError(
                f"The function of the data set {self.title} must return X and y, or a "
                f"measureprop.datasets.Dataset; it returned {type(answer).__name__}."
            )
        X, y = answer
        return Arrays(X, y, self.unlabeled, self.holdout, Origin(title=self.title))
