"""Choosing the labelled rows to hold out, so that no group is on both sides of a split."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from measureprop.utils.checks import check_choice, check_number

HoldoutShare: TypeAlias = float | Literal["auto"]
AUTO_SHARE = 0.2
MIN_TEST_ROWS = 5  # With fewer, nothing is held out and no score is reported.


def check_holdout(share: HoldoutShare, at_most: float = 0.9) -> None:
    if isinstance(share, str):
        check_choice("holdout, unless a number,", share, ("auto",))
    else:
        check_number("holdout", share, at_least=0, at_most=at_most)


class LabelledGroups:
    """The groups of the labelled rows, each with one class by which it can be stratified.

    `y` holds each row's class code or -1. `classes` has an entry for each group: of the classes in
    that group, the one that occurs in the fewest groups.
    """

    def __init__(self, y: np.ndarray, groups: np.ndarray) -> None:
        self._rows = np.flatnonzero(y >= 0)
        self._y = y[self._rows]
        names, self._group = np.unique(groups[self._rows], return_inverse=True)
        group, label = np.unique([self._group, self._y], axis=1)
        self.n_groups_by_class = np.bincount(label)
        rarest_first = np.lexsort((self.n_groups_by_class[label], group))
        first_of_group = np.searchsorted(group[rarest_first], np.arange(len(names)))
        self.classes = label[rarest_first[first_of_group]]

    def hold_out(self, chosen: np.ndarray) -> np.ndarray:
        """Return the rows of the `chosen` groups, but leave each class a group to train on."""
        is_held = np.isin(self._group, chosen)
        while len(lost := np.setdiff1d(self._y[is_held], self._y[~is_held])):
            is_held &= self._group != self._group[np.argmax(self._y == lost[0])]
        return self._rows[is_held]


@dataclass(frozen=True)
class Holdout:
    """How a data set's test rows are drawn.

    The share "auto" is a fifth. It also allows a run with few labels to cross-validate instead.
    """

    share: HoldoutShare
    seed: int

    def draw(self, y: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """Return test rows: the same share of each class in `y`, but never all of its labels."""
        if groups is None or not (y >= 0).any():
            rows = self._draw_by_class(y)
        else:
            grouped = LabelledGroups(y, groups)
            rows = grouped.hold_out(self._draw_by_class(grouped.classes))
        return rows if len(rows) >= MIN_TEST_ROWS else rows[:0]

    def _draw_by_class(self, y: np.ndarray) -> np.ndarray:
        share = AUTO_SHARE if self.share == "auto" else self.share
        shuffled = np.random.default_rng([self.seed, 1]).permutation(np.flatnonzero(y >= 0))
        classes = y[shuffled]
        held = [shuffled[:0]]
        for label in np.unique(classes):
            members = shuffled[classes == label]
            held.append(members[: min(round(share * len(members)), len(members) - 1)])
        return np.concatenate(held)
