"""Graph-based semi-supervised learning: give it a few labels, and it labels the rest."""

from __future__ import annotations

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from measureprop._checks import InputError, UnreachedWarning

if TYPE_CHECKING:
    from measureprop.estimators import (
        BNSM,
        S3PCM,
        Calibrated,
        MeasurePropagation,
        PoissonLearning,
        PoissonMBO,
        SelfTrained,
        SquaredLossPropagation,
        suggest_labels,
        suspect_labels,
    )
    from measureprop.model_selection import LabelledKFold, labelled_scorer
    from measureprop.posterior import Posterior
    from measureprop.runtime import Runtime

__version__ = version("measureprop")
__all__ = [
    "BNSM",
    "S3PCM",
    "Calibrated",
    "InputError",
    "LabelledKFold",
    "MeasurePropagation",
    "PoissonLearning",
    "PoissonMBO",
    "Posterior",
    "Runtime",
    "SelfTrained",
    "SquaredLossPropagation",
    "UnreachedWarning",
    "labelled_scorer",
    "suggest_labels",
    "suspect_labels",
]


_HOMES = {
    "Posterior": "measureprop.posterior",
    "Runtime": "measureprop.runtime",
    "LabelledKFold": "measureprop.model_selection",
    "labelled_scorer": "measureprop.model_selection",
}


def __getattr__(name: str) -> Any:
    # On first use, so that `measureprop --help` doesn't wait for scikit-learn and numba.
    if name in __all__:
        return getattr(import_module(_HOMES.get(name, "measureprop.estimators")), name)
    raise AttributeError(f"module 'measureprop' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
