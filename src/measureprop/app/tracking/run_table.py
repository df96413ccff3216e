"""Turning MLflow's records into one row for each point of a figure and seed."""

import logging
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import pandas as pd

from measureprop.app.config.schema import WITHOUT_EFFECT_ON_RESULTS
from measureprop.utils.checks import InputError
from measureprop.utils.text import listed

ONLY_FOR_OUTPUT = ("export", "suggest", "suspects", "save_model")
GROUPS = ("method", "dataset", "features")
logger = logging.getLogger(__name__)


def _settings_of(record: dict[str, Any]) -> dict[str, str]:
    """Name a record's settings as the command line does: `method`, and not `method.name`."""
    settings = dict(record["params"])
    for group in GROUPS:
        if f"{group}.name" in settings:
            settings[group] = settings.pop(f"{group}.name")
    return settings


def _check_known(name: str, known: Sequence[str], kind: str) -> None:
    if name not in known:
        close = get_close_matches(name, known)
        hint = f"Did you mean {' or '.join(close)}?" if close else f"There are {listed(known)}."
        raise InputError(f"No finished run has the {kind} {name!r}. {hint}")


def _comparable(text: str) -> str | float:
    """Normalise a value, so that 1e-4 equals 0.0001 and null equals None."""
    try:
        return float(text)
    except ValueError:
        return {"null": "None", "true": "True", "false": "False"}.get(text, text)


def _selected(settings: pd.DataFrame, wanted: dict[str, str]) -> pd.DataFrame:
    for name, values in wanted.items():
        allowed = [_comparable(value) for value in (values, *values.split(","))]
        is_wanted = settings[name].map(_comparable, na_action="ignore").isin(allowed)
        if not is_wanted.any():
            found = listed(sorted(settings[name].dropna().unique())) or "no such setting"
            raise InputError(f"No run has {name}={values}. The runs in question have {found}.")
        settings = settings[is_wanted]
    return settings


def _refuse_mixtures(settings: pd.DataFrame, x: str, series: str) -> None:
    """Raise if runs of one point differ in more than their seed, as their mean would mislead."""
    ignored = {"seed", *WITHOUT_EFFECT_ON_RESULTS, *ONLY_FOR_OUTPUT}
    names = [name for name in settings if name not in ignored and not name.startswith("chosen.")]
    names.sort(key=lambda name: name.count("."))
    for _, point in settings.groupby([series, x]):
        for name in names:
            values = point[name].dropna().unique()
            if len(values) > 1 and not point[name].equals(point.seed):  # as random_state does
                raise InputError(
                    f"Runs of one point differ in {name} ({listed(sorted(values))}). "
                    f"Choose among them, as in '{name}={values[0]}', or make it x or series."
                )


def _as_numbers_if_all_are(texts: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(texts, errors="coerce")
    return numbers if numbers.notna().all() else texts


def select_runs(
    records: list[dict[str, Any]], *, x: str, series: str, metric: str, wanted: dict[str, str]
) -> pd.DataFrame:
    """Return the columns series, x, seed, value and data. Of repeated runs, the latest counts."""
    if x == series:
        raise InputError(f"x and series are both {x!r}. Choose another series, such as dataset.")
    records = [record for record in records if "seed" in record["params"]]
    metrics = pd.DataFrame([record["metrics"] for record in records])
    settings = pd.DataFrame([_settings_of(record) for record in records])
    tags = pd.DataFrame([record["tags"] for record in records])
    _check_known(metric, list(metrics), "metric")
    for name in (x, series, *wanted):
        _check_known(name, list(settings), "setting")

    settings = _selected(settings[metrics[metric].notna()], wanted).dropna(subset=[x, series])
    if settings.empty:
        raise InputError(f"No run has all of {metric}, {x} and {series}.")
    _refuse_mixtures(settings, x, series)
    settings = settings[~settings[list({x, series, "seed"})].duplicated(keep="last")]
    tags = tags.loc[settings.index]
    if tags.code_version.nunique() > 1:
        logger.warning("These runs were made by different versions of measureprop.")
    runs = pd.DataFrame(
        {
            "series": settings[series],
            "x": _as_numbers_if_all_are(settings[x]),
            "seed": settings.seed,
            "value": metrics[metric][settings.index],
            "data": (tags["data.title"] + ". " + tags["data.caveat"].fillna("")).str.strip(),
        }
    )
    order = runs.assign(series=_as_numbers_if_all_are(runs.series)).sort_values(["series", "x"])
    return runs.loc[order.index]
