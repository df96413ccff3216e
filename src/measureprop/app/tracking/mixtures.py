"""Checking that a figure doesn't average or compare runs of different experiments.

The runs are the rows of a data frame, with a column of strings for each setting. The user's code
and the content of the data count as settings too, and their values are fingerprints. A point of a
figure is the mean over the runs that share their values of x and series.
"""

import re
from collections.abc import Sequence

import pandas as pd

from measureprop.app.config.schema import WITHOUT_EFFECT_ON_RESULTS
from measureprop.utils.checks import InputError
from measureprop.utils.text import listed

ABSENT = "absent"  # This stands for the value of a key that a run's configuration lacks.
VERSION = "version"  # This setting is the fingerprint of measureprop's own source.
DATA = "data_content"
# Each fingerprint has a message for when it differs. A record that lacks one has NaN there.
FINGERPRINTS = {
    "dataset_code": "The code of the data set has changed",
    "features_code": "The code of the features, or a file that they name, has changed",
    "method_code": "The code of the method, or a file that it names, has changed",
    DATA: "The data has changed",
}
OUTPUT_SETTINGS: tuple[str, ...] = ("export", "suggest", "suspects", "save_model")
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
    "method": ("method.", "method_code", "graph.", "tune."),
    "features": ("features.", "features_code", DATA, "method.", "graph.", "tune."),
    "dataset": ("dataset", DATA, "features", "fraction", "method.", "graph.", "tune."),
}


def list_relevant_settings(settings: pd.DataFrame, metric: str) -> list[str]:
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
    message = f"{subject} differ in {name} ({listed(distinct)}). "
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


def check_same_definition(settings: pd.DataFrame, metric: str) -> None:
    """Raise if some of the runs computed the metric differently from the others."""
    # The release that changed the definition was also the first to record the data's content.
    is_recent = settings[DATA].notna()
    if metric.endswith("phone_error_rate") and is_recent.any() and not is_recent.all():
        raise InputError(
            f"Earlier releases counted pauses in {metric}, so their runs can't be drawn with later "
            f"ones. Choose the later ones with '{VERSION}={settings[VERSION][is_recent].iloc[-1]}'."
        )


def check_one_experiment(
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
            causes = [varied for varied in (*axes, *intended) if _determines(varied, name)]
            fixed = {*axes, *set(causes).intersection(pooled)} if in_one_point else set(causes)
            keys = [settings[key] for key in fixed] or [0] * len(settings)
            for _, runs in settings.groupby(keys, dropna=False):
                if _differs(runs, name):
                    raise _make_error(runs, name, in_one_point=in_one_point)
