"""Selecting a figure's runs from MLflow, and checking that they belong to one experiment.

The runs are the rows of a data frame, with a column of strings for each setting. The user's code
and the content of the data count as settings too, and their values are fingerprints. A point of a
figure is the mean over the runs that share their values of x and series.
"""

import json
import logging
import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import pandas as pd

from measureprop.app.config import WITHOUT_EFFECT_ON_RESULTS
from measureprop.app.tracking.record import RESULT_FILE, TRIAL_TAG
from measureprop.app.tracking.store import Store
from measureprop.utils.checks import InputError
from measureprop.utils.text import join_names

ABSENT = "absent"  # This stands for the value of a key that a run's configuration lacks.
VERSION = "version"  # This setting is the fingerprint of measureprop's own source.
DATA = "data_content"  # This setting is the fingerprint of the rows, labels and transcripts.
# Each fingerprint has a message for when it differs. A record that lacks one has NaN there.
FINGERPRINTS = {
    "dataset_code": "The code of the data set has changed",
    "features_code": "The code of the features, or a file that they name, has changed",
    "graph_code": "The code of the graph, or a file that it names, has changed",
    "method_code": "The code of the method, or a file that it names, has changed",
    DATA: "The data has changed",
}
# These settings only choose which files a run writes.
OUTPUT_SETTINGS: tuple[str, ...] = ("export", "suggest", "suspects", "save_model", "pictures")
OUTPUT_SETTINGS += ("dataset.probabilities", "dataset.posteriors")
# Each of these settings can change only the metrics whose names match its pattern.
AFFECTED_METRICS = {
    "threads": "seconds|_mb$",
    "device": "seconds|_mb$",
    "calibrate": "calibrat|roc_auc|_mb$",
    "supervised_baseline": "_mb$",
}
# A choice in a Hydra config group also sets the keys with these prefixes.
SET_BY_GROUP = {
    "graph": ("graph.", "graph_code"),
    "method": ("method.", "method_code", "graph.", "tune."),
    "features": ("features.", "features_code", DATA, "method.", "graph.", "tune."),
    "dataset": ("dataset", DATA, "features", "fraction", "method.", "graph.", "tune."),
}
FINGERPRINT_LENGTH = 8  # Fingerprints are cut to this many characters, for users to type.
logger = logging.getLogger(__name__)


def _list_relevant_settings(settings: pd.DataFrame, metric: str) -> list[str]:
    """List the settings that can change a metric, apart from the seed and the fingerprints."""
    ignored = {"seed", VERSION, *FINGERPRINTS, *WITHOUT_EFFECT_ON_RESULTS, *OUTPUT_SETTINGS}

    def is_relevant(name: str) -> bool:
        if name in AFFECTED_METRICS:
            return bool(re.search(AFFECTED_METRICS[name], metric))
        return name not in ignored and not name.startswith("chosen.")

    def rank(name: str) -> tuple[bool, int]:
        """Sort general keys before specific ones, such as `features` before `features.context`."""
        is_parent = any(other.startswith(f"{name}.") for other in settings)
        return is_parent and name not in SET_BY_GROUP, name.count(".")

    return sorted(filter(is_relevant, settings), key=rank)


def _determines(varied: str, name: str) -> bool:
    """Return whether runs that differ in the setting `varied` may differ in `name` as a result."""
    group = varied.partition(".")[0]
    if name == varied or name.startswith(SET_BY_GROUP.get(varied, ())):
        return True
    if name == DATA:
        return group.startswith(("dataset", "features"))
    # A different `_target_` comes with different arguments and different code.
    node = varied.removesuffix("_target_")
    return node != varied and name.startswith((node, f"{group}_code"))


def _differs(runs: pd.DataFrame, name: str) -> bool:
    """Return whether the runs differ in a setting, other than through their seeds."""

    def follows_seed(key: str) -> bool:  # For example, `random_state: ${seed}` does.
        return runs.seed.nunique() > 1 and bool((runs[key] == runs.seed).all())

    if name == DATA and any(follows_seed(key) for key in runs if key.startswith("dataset.")):
        return False  # Each seed generates its own data.
    return runs[name].nunique() > 1 and not follows_seed(name)


def _make_error(runs: pd.DataFrame, name: str, *, in_one_point: bool) -> InputError:
    values = runs[name].dropna()
    distinct = sorted(values.unique())
    subject = "Runs of one point" if in_one_point else "The points of this figure"
    message = f"{subject} differ in {name} ({join_names(distinct)}). "
    if name in FINGERPRINTS:
        message += (
            f"{FINGERPRINTS[name]} between them. Run the earlier ones again, or choose the latest "
            f"with '{name}={values.iloc[-1]}'."
        )
    else:
        commonest = values[values.isin(values.mode())].iloc[-1]  # In a tie, the latest wins.
        message += f"Choose among them, as in '{name}={commonest}', or make it x or series."
    if name in FINGERPRINTS or not in_one_point:
        message += f" If the difference is intended, add '{name}={','.join(distinct)}'."
    if runs[VERSION].nunique() > 1:
        message += f" '{VERSION}={runs[VERSION].iloc[-1]}' keeps only the latest version's runs."
    return InputError(message)


def _check_same_definition(settings: pd.DataFrame, metric: str) -> None:
    """Raise if some of the runs computed the metric differently from the others."""
    # The release that changed the definition was also the first to record the data's content.
    is_recent = settings[DATA].notna()
    if metric.endswith("phone_error_rate") and is_recent.any() and not is_recent.all():
        raise InputError(
            f"Earlier releases counted pauses in {metric}, so their runs can't be drawn with later "
            f"ones. Choose the later ones with '{VERSION}={settings[VERSION][is_recent].iloc[-1]}'."
        )


def _check_one_experiment(
    settings: pd.DataFrame, names: Sequence[str], axes: Sequence[str], intended: Sequence[str]
) -> None:
    """Raise if the runs have an unintended difference in a fingerprint or in one of `names`.

    The runs of one point may differ only in their seed, and in any `intended` fingerprints. Two
    points may differ in the `axes` (x and series), in the `intended` settings, and in whatever
    those determine. A setting is intended if the user has selected several of its values.
    """
    pooled = [name for name in intended if name in FINGERPRINTS]
    for in_one_point in (True, False):
        for name in (*names, *FINGERPRINTS):
            if settings[name].nunique() < 2:
                continue
            # Group the runs by the settings that may explain a difference in `name`.
            causes = [varied for varied in (*axes, *intended) if _determines(varied, name)]
            fixed = {*axes, *set(causes).intersection(pooled)} if in_one_point else set(causes)
            keys = [settings[key] for key in fixed] or [0] * len(settings)
            for _, runs in settings.groupby(keys, dropna=False):
                if _differs(runs, name):
                    raise _make_error(runs, name, in_one_point=in_one_point)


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
    for group in SET_BY_GROUP:
        if f"{group}.name" in settings:
            settings[group] = settings.pop(f"{group}.name")
    keys = {f"{group}_code": key for group, key in _read_user_code(record, store).items()}
    keys |= {VERSION: tags.get("code_version"), DATA: tags.get("data_content")}
    return settings | {name: key[:FINGERPRINT_LENGTH] for name, key in keys.items() if key}


def _check_known(name: str, known: Sequence[str], kind: str) -> None:
    if name not in known:
        close = get_close_matches(name, known)
        hint = f"Did you mean {' or '.join(close)}?" if close else f"There are {join_names(known)}."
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
            found = join_names(sorted(run_values.unique()))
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
    if group not in SET_BY_GROUP or group not in settings:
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


def _drop_study_trials(settings: pd.DataFrame, is_trial: pd.Series) -> pd.DataFrame:
    """Drop the trials of studies, which draw their own figures, unless there is nothing else."""
    is_trial = is_trial[settings.index]
    if is_trial.all() or not is_trial.any():
        return settings
    logger.info("%d run(s) are left out, as they belong to a study.", is_trial.sum())
    return settings[~is_trial]


def _parse_if_numeric(texts: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(texts, errors="coerce")
    return numbers if numbers.notna().all() else texts


def _keep_latest_and_check(
    settings: pd.DataFrame, metric: str, axes: list[str], wanted: dict[str, str]
) -> pd.DataFrame:
    """Keep the latest of each repeated run, and raise if the rest are not one experiment."""
    names = _list_relevant_settings(settings, metric)
    filled = settings.fillna(dict.fromkeys([*names, *axes], ABSENT))
    compared = filled
    if settings[VERSION].nunique() > 1:  # A key that a later version added is off by default.
        compared = filled.replace({name: {"None": ABSENT, "False": ABSENT} for name in names})
    compared = compared[~compared.duplicated([*names, *axes, "seed"], keep="last")]
    intended = [name for name, values in wanted.items() if "," in values]
    _check_one_experiment(compared, names, axes, intended)
    _check_same_definition(compared, metric)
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
    """Return the finished runs that have the `wanted` settings, sorted by series and x.

    The columns are `series`, `x`, `seed`, `value` (of the metric) and the data's `title` and
    `caveat`.
    """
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
    is_trial = pd.Series([TRIAL_TAG in record["tags"] for record in records])
    settings = _drop_study_trials(settings, is_trial)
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
            "title": tags["data.title"],
            "caveat": tags["data.caveat"].fillna(""),
        }
    )
    order = runs.assign(series=_parse_if_numeric(runs.series)).sort_values(["series", "x"])
    return runs.loc[order.index]
