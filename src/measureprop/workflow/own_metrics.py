"""Reading the metrics and curves that a method reports itself, in `metrics_` and `curves_`."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from measureprop.estimators.third_party import get_final_step

OWN_PREFIX = "fit."  # None of our own metrics or settings starts with it.
NAME = re.compile(r"\w+([ ./-]\w+)*")  # MLflow accepts these names.
MAX_NAME_LENGTH = 200
logger = logging.getLogger(__name__)


def _read(method: Any, attribute: str, n_dimensions: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield an attribute's valid entries. An invalid one logs a warning and stops nothing."""
    entries, where = getattr(method, attribute, None), f"{type(method).__name__}.{attribute}"
    if not isinstance(entries, Mapping):
        if entries is not None:
            logger.warning("%s is not recorded, because it is not a dictionary.", where)
        return
    for name, value in entries.items():
        values = None
        with suppress(TypeError, ValueError, RuntimeError):  # torch raises RuntimeError.
            values = np.asarray(value, float)
        if not (isinstance(name, str) and len(name) <= MAX_NAME_LENGTH and NAME.fullmatch(name)):
            logger.warning(
                "%s[%r] is not recorded. Name it with letters, digits and _.", where, name
            )
        elif values is None or values.ndim != n_dimensions:
            expected = "a list of numbers" if n_dimensions else "a number"
            logger.warning("%s[%r] is not recorded, because it is not %s.", where, name, expected)
        else:
            yield OWN_PREFIX + name, values


def read_own_metrics(estimator: Any) -> tuple[dict[str, float], dict[str, list[float | None]]]:
    """Return a fitted estimator's metrics, which include its curves' last values, and its curves.

    JSON has no NaN or infinity, so such a metric is left out, and such a point of a curve is None.
    """
    method = estimator
    if not hasattr(method, "metrics_") and not hasattr(method, "curves_"):
        method = get_final_step(getattr(method, "estimator_", method))
    curves = {name: values for name, values in _read(method, "curves_", 1) if len(values)}
    metrics = {name: values[-1] for name, values in curves.items()}
    metrics.update(_read(method, "metrics_", 0))
    return (
        {name: float(value) for name, value in metrics.items() if np.isfinite(value)},
        {name: [float(v) if np.isfinite(v) else None for v in curves[name]] for name in curves},
    )
