"""Turning MLflow's records into one row for each point of a figure and seed."""

import json
import logging
import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import pandas as pd

from measureprop.app.tracking import mixtures
from measureprop.app.tracking.mixtures import ABSENT, DATA, FINGERPRINTS, VERSION
from measureprop.app.tracking.record import RESULT_FILE
from measureprop.app.tracking.store import Store
from measureprop.utils.checks import InputError
from measureprop.utils.text import listed

GROUPS = ("method", "dataset", "features")
FINGERPRINT_LENGTH = 8  # Fingerprints are cut to this many characters, for users to type.
logger = logging.getLogger(__name__)


def _read_user_code(record: dict[str, Any], store: Store) -> dict[str, str]:
    """Return the fingerprints of the user's code. Older records have them only in result.json."""
    if "user_code" in record["tags"]:
        return json.loads(record["tags"]["user_code"])
    targets = [value for name, value in record["params"].items() if name.endswith("_target_")]
    if all(target.startswith("measureprop.") for target in targets):
        return {}
    return (store.read_json(record["run_id"], RESULT_FILE) or {}).get("user_code", {})


def _read_settings(record: dict[str, Any], store: Store) -> dict[str, str]:
    """Name a record's settings as the command line does: `method`, and not `method.name`."""
    params, tags = record["params"], record["tags"]
    settings = {name: re.sub(r"^(-?\d+)\.0$", r"\1", value) for name, value in params.items()}
    for group in GROUPS:
        if f"{group}.name" in settings:
            settings[group] = settings.pop(f"{group}.name")
    keys = {f"{group}_code": key for group, key in _read_user_code(record, store).items()}
    keys |= {VERSION: tags.get("code_version"), DATA: tags.get("data_content")}
    return settings | {name: key[:FINGERPRINT_LENGTH] for name, key in keys.items() if key}


def _check_known(name: str, known: Sequence[str], kind: str) -> None:
    if name not in known:
        close = get_close_matches(name, known)
        hint = f"Did you mean {' or '.join(close)}?" if close else f"There are {listed(known)}."
        raise InputError(f"No finished run has the {kind} {name!r}. {hint}")


def _normalise_value(text: str) -> str | float:
    """Normalise a value, so that 1e-4 equals 0.0001 and null equals None."""
    try:
        return float(text)
    except ValueError:
        return {"null": "None", "true": "True", "false": "False"}.get(text, text)


def _filter_runs(settings: pd.DataFrame, wanted: dict[str, str]) -> pd.DataFrame:
    for name, values in wanted.items():
        allowed = [_normalise_value(value) for value in (values, *values.split(","))]
        run_values = settings[name].fillna(ABSENT)
        is_wanted = run_values.map(_normalise_value).isin(allowed)
        if not is_wanted.any():
            found = listed(sorted(run_values.unique()))
            raise InputError(f"No run has {name}={values}. The selected runs have {found}.")
        settings = settings[is_wanted]
    return settings


def _keep_runs_with(settings: pd.DataFrame, has_it: pd.Series, name: str) -> pd.DataFrame:
    """Keep the runs that have the metric or setting `name`, and say how many don't."""
    has_it = has_it[settings.index]
    if not has_it.any():
        raise InputError(f"None of the selected runs has {name}.")
    if not has_it.all():
        logger.info("%d run(s) are left out, as they have no %s.", (~has_it).sum(), name)
    return settings[has_it]


def _has_x(values: pd.Series, *, keep_null: bool) -> pd.Series:
    """Mark the runs that have a value of x. On a numeric axis, null needs `keep_null`."""
    is_set = values.notna() & (values != "None")
    is_numeric = pd.to_numeric(values[is_set], errors="coerce").notna().all()
    return is_set if is_numeric and not keep_null else values.notna()


def _setting_applies(settings: pd.DataFrame, name: str) -> pd.Series:
    """Mark the runs that have a key such as `method.k`, or whose method has it in another run."""
    group, has_it = name.partition(".")[0], settings[name].notna()
    if group not in GROUPS or group not in settings:
        return has_it | has_it.any()
    return settings[group].isin(settings[group][has_it]) | has_it


def _drop_other_datasets(settings: pd.DataFrame, x: str, series: str) -> pd.DataFrame:
    """If x was swept on only one data set, drop the runs on other data sets.

    Such a run is kept if it has the same x and series as a run of the sweep, so that the user is
    asked to choose between them.
    """
    n_values = settings.groupby("dataset")[x].nunique()
    if (n_values > 1).sum() != 1:
        return settings
    is_swept = settings.dataset == n_values.idxmax()
    points = pd.MultiIndex.from_frame(settings[[x, series]])
    is_kept = pd.Series(points.isin(points[is_swept]), settings.index)
    return _keep_runs_with(settings, is_kept, f"dataset={n_values.idxmax()}")


def _parse_if_numeric(texts: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(texts, errors="coerce")
    return numbers if numbers.notna().all() else texts


def _keep_latest_and_check(
    settings: pd.DataFrame, metric: str, axes: list[str], wanted: dict[str, str]
) -> pd.DataFrame:
    """Keep the latest of each repeated run, and raise if the rest are not one experiment."""
    names = mixtures.list_relevant_settings(settings, metric)
    filled = settings.fillna(dict.fromkeys([*names, *axes], ABSENT))
    compared = filled
    if settings[VERSION].nunique() > 1:  # A key that a later version added is off by default.
        compared = filled.replace({name: {"None": ABSENT, "False": ABSENT} for name in names})
    compared = compared[~compared.duplicated([*names, *axes, "seed"], keep="last")]
    intended = [name for name, values in wanted.items() if "," in values]
    mixtures.check_one_experiment(compared, names, axes, intended)
    mixtures.check_same_definition(compared, metric)
    if compared[VERSION].nunique() > 1 and VERSION not in axes:
        logger.warning(
            "These runs were made by different versions of measureprop. '%s=%s' keeps the latest.",
            VERSION,
            compared[VERSION].iloc[-1],
        )
    return filled.loc[compared.index]


def select_runs(
    store: Store, *, x: str, series: str, metric: str, wanted: dict[str, str]
) -> pd.DataFrame:
    """Return the columns series, x, seed, value and data, for the finished runs that are wanted."""
    if x == series:
        raise InputError(f"x and series are both {x!r}. Choose another series, such as dataset.")
    records = [record for record in store.list_finished_records() if "seed" in record["params"]]
    metrics = pd.DataFrame([record["metrics"] for record in records])
    settings = pd.DataFrame([_read_settings(record, store) for record in records])
    settings = settings.reindex(columns=list(dict.fromkeys([*settings, *FINGERPRINTS, VERSION])))
    settings = settings.astype(object)
    _check_known(metric, list(metrics), "metric")
    for name in (x, series, *wanted):
        _check_known(name, list(settings), "setting")

    settings = _filter_runs(settings, wanted)
    settings = _keep_runs_with(settings, _has_x(settings[x], keep_null=x in wanted), x)
    settings = _keep_runs_with(settings, _setting_applies(settings, series), series)
    settings = _keep_runs_with(settings, metrics[metric].notna(), metric)
    if "dataset" in settings and "dataset" not in (x, series, *wanted):
        settings = _drop_other_datasets(settings, x, series)
    settings = _keep_latest_and_check(settings, metric, [series, x], wanted)
    tags = pd.DataFrame([record["tags"] for record in records]).loc[settings.index]
    runs = pd.DataFrame(
        {
            "series": settings[series],
            "x": _parse_if_numeric(settings[x]),
            "seed": settings.seed,
            "value": metrics[metric][settings.index],
            "data": (tags["data.title"] + ". " + tags["data.caveat"].fillna("")).str.strip(),
        }
    )
    order = runs.assign(series=_parse_if_numeric(runs.series)).sort_values(["series", "x"])
    return runs.loc[order.index]
