"""The methods and features that have names, and the settings that are tuned for pairs of them.

`python -m docs` generates the command's files in conf/ from these tables and from the classes. The
graph's defaults depend on the data, so each class of features or data has `graph_defaults`.
"""

from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator, clone

from measureprop.estimators import (
    BNSM,
    GCN,
    S3PCM,
    Forest,
    LabelSpreading,
    Logistic,
    MeasurePropagation,
    NearestNeighbor,
    PoissonLearning,
    PoissonMBO,
    ProbePropagation,
    PseudoLabel,
    SelfTrained,
    SmoothedFeatures,
    SquaredLossPropagation,
    SupervisedMLP,
)
from measureprop.features import FrameFeatures, Mfcc, Plp, Wav2Vec2, Whisper
from measureprop.features.choice import Features
from measureprop.model_selection import Blend
from measureprop.utils.checks import check_choice

# The "short" methods run the paper's iteration without momentum, for the minimum number of
# iterations in its authors' program. Like the entropy term, this keeps labels from spreading far.
_SHORT: dict[str, Any] = {"momentum": False, "tol": 0.0, "max_iter": 20}
METHODS: dict[str, BaseEstimator] = {
    "auto": Blend(),
    "mp": MeasurePropagation(),
    "mp_no_entropy": MeasurePropagation(nu=0.0),
    "mp_short": MeasurePropagation(**_SHORT),
    "mp_short_no_entropy": MeasurePropagation(nu=0.0, **_SHORT),
    "mp_prior": MeasurePropagation(nu=2e-3, prior=SupervisedMLP()),
    "mp_smoothed": MeasurePropagation(nu="auto", prior=SmoothedFeatures(), metric="cosine"),
    "sq_loss": SquaredLossPropagation(),
    "poisson": PoissonLearning(),
    "mbo": PoissonMBO(),
    "smoothed": SmoothedFeatures(metric="cosine"),
    "self_trained": SelfTrained(),
    "probe": ProbePropagation(),
    "probe_alone": ProbePropagation(probe_weight=0.2, graph_weight=0.0),
    "bnsm": BNSM(),
    "s3pcm": S3PCM(),
    "mlp": SupervisedMLP(),
    "logistic": Logistic(),
    "forest": Forest(),
    "nearest_neighbor": NearestNeighbor(),
    "pseudo_label": PseudoLabel(),
    "label_spreading": LabelSpreading(),
    # Without a prior term, and as mu tends to 0, SQ-Loss keeps the labels fixed and gives every
    # other node the mean of its neighbours. That is Laplace learning, the harmonic solution.
    "laplace": SquaredLossPropagation(mu=1e-6, nu=0.0),
    "gcn": GCN(),
}
FEATURES: dict[str, FrameFeatures] = {
    "mfcc": Mfcc(),
    "plp": Plp(),
    "wav2vec2": Wav2Vec2(),
    "wav2vec2_layers": Wav2Vec2(layer=[1, 2, 3, 4, 5, 6, 7, 8], n_components=256),
    "whisper": Whisper(),
}
DEFAULT_METHODS = {"whisper": "probe"}  # With other features, the kind of data decides.

_S3PCM_ON_SPEECH = {"sigma_factor": 0.7, "loss": "squared", "ridge": 1.0}
_ON_CEPSTRA: dict[str, dict[str, Any]] = {
    "mp": {"nu": 1e-3, "mean_tol": "auto"},  # `mean_tol` is set for speed, not for accuracy.
    "mp_prior": {"prior__l2": 2.0},
    "mlp": {"l2": 2.0},
    "s3pcm": _S3PCM_ON_SPEECH,
}
_SELF_TRAINED_ON_WAV2VEC2 = {
    "nu": 0.01,
    "standardize": False,
    "graph_weight": 0.2,
    "window": [-1, 0, 1],
    "n_epochs": 1000,
}
_SELF_TRAINED_ON_COMPONENTS = _SELF_TRAINED_ON_WAV2VEC2 | {
    "noise": 2.0,
    "n_steps": 1000,
    "n_rounds": 2,
    "frame_weight": 1.0,
}
# TUNED[features][method] holds arguments of `set_params`. They were chosen on held-out speakers of
# the TIMIT sample, none of whom are its test speakers.
TUNED: dict[str, dict[str, dict[str, Any]]] = {
    "mfcc": _ON_CEPSTRA,
    "plp": _ON_CEPSTRA,
    "wav2vec2": {
        "mp": {"nu": 0.01},
        "mp_prior": {"nu": 0.01, "prior__l2": 0.5, "prior__standardize": False},
        "sq_loss": {"nu": 0.01},
        "mlp": {"l2": 0.5, "standardize": False},
        "s3pcm": _S3PCM_ON_SPEECH,
        "self_trained": _SELF_TRAINED_ON_WAV2VEC2 | {"noise": 2.5, "n_steps": 1500, "n_rounds": 1},
    },
    "wav2vec2_layers": {"mp": {"nu": 0.01}, "self_trained": _SELF_TRAINED_ON_COMPONENTS},
    "whisper": {"mp": {"nu": 1e-3}, "self_trained": _SELF_TRAINED_ON_COMPONENTS},
}


def make_features(choice: object) -> Features:
    """Return the features for a name, a `FrameFeatures` or a function. "none" is for tables."""
    if not isinstance(choice, str):
        return Features.from_recipe(choice)
    check_choice("features", choice, sorted([*FEATURES, "none"]))
    if choice == "none":
        return Features()
    # The recipe is copied, since it holds on to any pretrained encoder that it loads.
    features = Features.from_recipe(replace(FEATURES[choice]))
    return replace(features, settings=features.settings | {"name": choice})


def _name_features(features: object) -> str:
    """Return the key of these features in the tables above.

    A recipe has the key of the first entry in `FEATURES` whose class it is an instance of.
    """
    if isinstance(features, Features):
        name = features.settings.get("name")
        features = name if name in FEATURES else features.recipe
    if isinstance(features, str):
        return features
    kinds = (key for key, recipe in FEATURES.items() if isinstance(features, type(recipe)))
    return next(kinds, "none")


def find_default_method(features: object) -> str | None:
    """Return the name of the features' own default method, if they have one."""
    return DEFAULT_METHODS.get(_name_features(features))


def make_method(name: str, features: object = None) -> BaseEstimator:
    """Return a new estimator for a method's name, with any settings tuned for the features."""
    check_choice("method", name, sorted(METHODS))
    return clone(METHODS[name]).set_params(**TUNED.get(_name_features(features), {}).get(name, {}))
