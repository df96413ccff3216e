"""The scikit-learn estimators."""

from measureprop.estimators.kernel_machines import BNSM, S3PCM
from measureprop.estimators.mlp import SupervisedMLP
from measureprop.estimators.propagation import (
    MeasurePropagation,
    PoissonLearning,
    SquaredLossPropagation,
)
from measureprop.estimators.self_trained import SelfTrained
from measureprop.estimators.suggest import suggest_labels

__all__ = [
    "BNSM",
    "S3PCM",
    "MeasurePropagation",
    "PoissonLearning",
    "SelfTrained",
    "SquaredLossPropagation",
    "SupervisedMLP",
    "suggest_labels",
]
