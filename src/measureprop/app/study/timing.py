"""Timing a method's fit, and its speed-up with the number of threads."""

import time

import pandas as pd

from measureprop.labelling.labeller import Labeller

N_REPEATS = 3


def is_timed(metric: str) -> bool:
    return metric.startswith(("speed_up", "fit_seconds"))


def time_fit(labeller: Labeller) -> dict[str, float]:
    """Return the minimum time of further fits. The scored fit has built and compiled all."""
    task, estimator, times = labeller.task_, labeller.workflow_.choice.estimator, []
    for _ in range(N_REPEATS):
        start = time.perf_counter()
        task.fit(estimator, labeller.y_)
        times.append(time.perf_counter() - start)
    return {"fit_seconds": min(times)}


def add_speed_ups(trials: pd.DataFrame, swept: list[str]) -> pd.DataFrame:
    """Add the column `speed_up`, from the same trial with the fewest threads."""
    if "fit_seconds" not in trials or "threads" not in swept:
        return trials
    others = ["dataset", "method", "seed", *(key for key in swept if key != "threads")]
    groups = trials.sort_values("threads").groupby(others, dropna=False).fit_seconds
    return trials.assign(speed_up=groups.transform(lambda own: own.iloc[0]) / trials.fit_seconds)
