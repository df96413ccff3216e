"""The scikit-learn estimators."""

from measureprop.estimators.calibrated import Calibrated, suspect_labels
from measureprop.estimators.kernel_machines import BNSM, S3PCM
from measureprop.estimators.mlp import SupervisedMLP
from measureprop.estimators.propagation import (
    MeasurePropagation,
    PoissonLearning,
    SquaredLossPropagation,
)
from measureprop.estimators.self_trained import SelfTrained
from measureprop.estimators.suggest import suggest_labels
from measureprop.estimators.threshold import PoissonMBO

__all__ = [
    "BNSM",
    "S3PCM",
    "Calibrated",
    "MeasurePropagation",
    "PoissonLearning",
    "PoissonMBO",
    "SelfTrained",
    "SquaredLossPropagation",
    "SupervisedMLP",
    "suggest_labels",
    "suspect_labels",
]
