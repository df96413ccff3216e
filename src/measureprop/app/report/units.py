"""The label, the unit and the better direction of a metric or a setting, found from its name."""

import re

import numpy as np
import pandas as pd

LOWER_IS_BETTER = re.compile(r"seconds|error|loss$|_mb$|^iterations$|^objective$|^gap$")
SHARE = re.compile(r"(accuracy|f1|auc|error_rate|calibration_error|agreement|precision|recall)$")
MAX_DECIMALS = 8
LABELS = {
    "speed_up": "speed-up",
    "solver_speed_up": "speed-up of the solver",
    "charged_speed_up": "speed-up, including ordering time",
    "macro_f1": "macro F1",
    "boundary_f1": "boundary F1",
    "roc_auc": "ROC AUC",
    "cv_accuracy": "cross-validated accuracy",
    "fraction": "labelled fraction",
    "dataset.n_labels": "labels",
    "dataset.unlabeled_fraction": "share of the unlabelled data",
}


def get_sign(metric: str) -> int:
    """Return 1 for a metric such as accuracy, and -1 for one such as time."""
    return -1 if LOWER_IS_BETTER.search(metric) else 1


def is_speed_up(metric: str) -> bool:
    return metric.endswith("speed_up")


def get_scale(metric: str) -> int:
    """Return 100 for a share, which is shown in percent, and 1 for any other metric."""
    return 100 if SHARE.search(metric) else 1


def describe_key(key: str) -> str:
    """Return the words for a setting or a metric. A dotted key stays as the user types it."""
    return LABELS.get(key, key.removesuffix(".name") if "." in key else key.replace("_", " "))


def describe_metric(metric: str) -> str:
    """Return the words for a metric with its unit, such as "Test accuracy (%)"."""
    if metric.startswith("seconds.") or metric.endswith("_seconds"):
        text = f"{describe_key(metric.removeprefix('seconds.').removesuffix('_seconds'))} time (s)"
    elif metric.endswith("_mb"):
        text = f"{describe_key(metric.removesuffix('_mb'))} (MB)"
    else:
        text = describe_key(metric) + (" (%)" if SHARE.search(metric) else "")
    return text[0].upper() + text[1:]


def count_decimals(means: pd.Series) -> int:
    """Return the number of decimals that gives the smallest mean three significant digits."""
    sizes = means[np.isfinite(means) & (means != 0)].abs()
    return int(np.clip(2 - np.floor(np.log10(sizes.min())), 0, MAX_DECIMALS)) if len(sizes) else 0


def format_value(value: object) -> str:
    """Return the value of a setting as text, which is empty if the job lacks the setting."""
    if pd.isna(value):
        return ""
    return f"{value:.12g}" if isinstance(value, float) else str(value)
