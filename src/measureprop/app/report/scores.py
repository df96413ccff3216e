"""Arranging trials as the rows and columns that a table and a figure share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from measureprop.app.report import units
from measureprop.app.report.comparison import compare_cells
from measureprop.app.report.layout import Layout

METHOD_KEYS = ("method", "graph", "tune")  # Keys with these prefixes configure a method.
# These are the reasons why a cell has no mean. If several apply, the first is shown.
FAILED, MISSING, NO_VALUE = "failed", "missing", "no value"


class Column(NamedTuple):
    """A data set, and the values of the keys that are swept on it."""

    dataset: str
    settings: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        return format_name(self.dataset, self.settings)


def format_name(name: str, settings: Iterable[tuple[str, str]]) -> str:
    """Return a name such as "MP, method.nu = 0.1"."""
    parts = [f"{units.describe_key(key)} = {value}" for key, value in settings if value]
    return ", ".join(filter(None, [name, *parts]))


def order_values(values: Iterable[str]) -> list[str]:
    """List a key's distinct values, by size if all are numbers and otherwise as they come."""
    distinct = [value for value in dict.fromkeys(values) if value]
    try:
        return sorted(distinct, key=float)
    except ValueError:
        return distinct


def _belongs_to_methods(trials: pd.DataFrame, key: str) -> bool:
    """Return whether a swept key adds rows to the table. Otherwise it adds columns."""
    has_key = (trials[key] != "").groupby(trials.dataset)
    if (has_key.any() != has_key.all()).any():
        return True
    return key.startswith(METHOD_KEYS) and bool(has_key.all().all())


def _repeat_for_each_x(trials: pd.DataFrame, x: str) -> pd.DataFrame:
    """Copy the trials of the methods that lack the setting x to each value that others give it."""
    values = trials[trials[x] != ""].groupby("dataset")[x].unique()
    is_repeated = (trials[x] == "") & trials.dataset.isin(values.index)
    copies = trials[is_repeated].assign(**{x: trials.dataset[is_repeated].map(values)}).explode(x)
    return pd.concat([trials[~is_repeated], copies.assign(is_repeated=True)], ignore_index=True)


def _number_groups(trials: pd.DataFrame, orders: dict[str, list[str]]) -> pd.Series:
    """Number the combinations of some columns' values, given the order of each column's values."""
    codes = [pd.Index(order).get_indexer(trials[key]) for key, order in orders.items()]
    return trials.groupby(codes).ngroup()


class Scores:
    """The scores of trials, with a row for each method and a column for each data set and budget.

    `cells` is the result of `compare_cells`, in the unit that is shown. Its `row` and `column` are
    positions in `rows` and `columns`, and `gap` says why a cell has no mean. `spread` names the
    column that is shown after "±": "std", or "margin" for half the 95% interval.
    """

    def __init__(self, trials: pd.DataFrame, layout: Layout, spread: str = "std") -> None:
        self.layout, self.spread = layout, spread
        metric, x = layout.metric, layout.x
        keys = [key for key in layout.swept if key != x and key not in ("dataset", "method")]
        keys += [x] if x else []
        given = trials.reindex(columns=list(dict.fromkeys([*trials, *keys, metric, "status"])))
        trials = given[["dataset", "method", *keys]].astype(object).map(units.format_value)
        is_done = ~given.status.isin([FAILED, MISSING])
        values = given[metric].astype(float) * units.get_scale(metric)
        trials = trials.assign(seed=given.seed, status=given.status, is_repeated=False)
        trials["value"] = values.where(is_done & np.isfinite(values))
        trials = trials.reset_index(drop=True)
        if x and x.startswith(METHOD_KEYS):
            trials = _repeat_for_each_x(trials, x)

        row_keys = [key for key in keys if key != x and _belongs_to_methods(trials, key)]
        column_keys = [key for key in keys if key not in row_keys]
        for axis, name, order, own_keys in (
            ("row", "method", layout.methods, row_keys),
            ("column", "dataset", layout.datasets, column_keys),
        ):
            orders = {key: order_values(trials[key]) for key in own_keys}
            trials[axis] = _number_groups(trials, {name: order} | orders)
        rows, columns = (
            trials.groupby(axis).first().to_dict("records") for axis in ("row", "column")
        )
        self.rows = [format_name(r["method"], [(key, r[key]) for key in row_keys]) for r in rows]
        self.columns = [
            Column(c["dataset"], tuple((key, c[key]) for key in column_keys if c[key]))
            for c in columns
        ]
        # If the reference has several rows, the others are compared with the first.
        methods = [row["method"] for row in rows]
        self.reference = methods.index(layout.reference) if layout.reference in methods else None

        trials = trials.sort_values(["row", "column"], kind="stable")
        self.cells = compare_cells(trials, metric, self.reference)
        by_cell = trials.groupby(["row", "column"])
        gaps = by_cell.status.agg(
            lambda statuses: next((s for s in (FAILED, MISSING) if s in set(statuses)), NO_VALUE)
        )
        self.cells["gap"] = np.where(self.cells["mean"].isna(), gaps, "")
        self.cells["is_repeated"] = by_cell.is_repeated.any().to_numpy()
        self.decimals = (
            1 if units.get_scale(metric) == 100 else units.count_decimals(self.cells["mean"])
        )
        self._rank()

    def _rank(self) -> None:
        """Find each column's best cells and each row's mean rank, from the rounded means."""
        cells, sign = self.cells, units.get_sign(self.layout.metric)
        signed_mean = sign * cells["mean"].map(self.format_number).astype(float)
        by_column = signed_mean.groupby(cells.column)
        cells["is_best"] = (signed_mean == by_column.transform("max")) & (
            signed_mean > by_column.transform("min")
        )
        # A column counts if it was planned for every row and has scores. A row counts if it has
        # no gap in those columns.
        is_shared = (by_column.transform("size") == len(self.rows)) & (
            by_column.transform("count") > 0
        )
        shared = cells.assign(signed_mean=signed_mean)[is_shared]
        wide = shared.pivot(index="row", columns="column", values="signed_mean")
        self.n_ranked_columns = wide.shape[1] if len(self.rows) > 1 else 0
        ranks = wide.dropna().rank(ascending=False).mean(axis="columns")
        self.ranks = (ranks if len(ranks) > 1 else ranks * np.nan).reindex(range(len(self.rows)))

    def format_number(self, number: float) -> str:
        return f"{number:.{self.decimals}f}"
