"""The scikit-learn estimators."""

from measureprop.estimators.kernel_machines import BNSM, S3PCM
from measureprop.estimators.mlp import SupervisedMLP
from measureprop.estimators.propagation import (
    MeasurePropagation,
    PoissonLearning,
    SquaredLossPropagation,
)
from measureprop.estimators.suggest import suggest_labels

__all__ = [
    "BNSM",
    "S3PCM",
    "MeasurePropagation",
    "PoissonLearning",
    "SquaredLossPropagation",
    "SupervisedMLP",
    "suggest_labels",
]
