from .kernel_machines import BNSM as BNSM
from .kernel_machines import S3PCM as S3PCM
from .mlp import SupervisedMLP as SupervisedMLP
from .propagation import MeasurePropagation as MeasurePropagation
from .propagation import PoissonLearning as PoissonLearning
from .propagation import SquaredLossPropagation as SquaredLossPropagation
from .self_trained import SelfTrained as SelfTrained
from .threshold import PoissonMBO as PoissonMBO
