"""The settings that turn a recording into rows."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from measureprop.features.cepstra import N_CEPSTRA, mfcc, plp
from measureprop.utils.checks import check_choice, check_number

SPEECH_GRAPH: dict[str, Any] = {"one_sided": 1.0}  # This is the paper's graph.
CEPSTRAL_GRAPH = SPEECH_GRAPH | {"metric": "cosine", "covariance": "diagonal"}


@dataclass(frozen=True, kw_only=True)
class FrameFeatures:
    """A recipe for speech features. A subclass defines `extract`, which computes the frames.

    Parameters
    ----------
    sample_rate : int
        Recordings are resampled to this rate. The other steps follow `extract`, in this order.
    deltas : int
        The number of orders of deltas to append.
    normalize : {"none", "speaker", "utterance"}
        Standardise the frames within each speaker or utterance, or not at all.
    n_components : int, optional
        The number of principal components to keep.
    context : int
        The number of frames to stack on each side of a frame.

    Examples
    --------
    >>> class Energy(FrameFeatures):
    ...     def extract(self, samples, n_threads):
    ...         return mfcc(samples, self.sample_rate)[:, :1]
    >>> Energy(deltas=2).extract(np.zeros(16000), n_threads=1).shape
    (98, 1)
    """

    sample_rate: int = 16000
    deltas: int = 0
    normalize: str = "none"
    n_components: int | None = None
    context: int = 0

    threads_itself: ClassVar[bool] = False  # If true, recordings are processed one at a time.
    # What the graph's "auto" settings mean for these features.
    graph_defaults: ClassVar[dict[str, Any]] = SPEECH_GRAPH

    def __post_init__(self) -> None:
        check_number("sample_rate", self.sample_rate, at_least=4000, at_most=192_000, whole=True)
        check_number("deltas", self.deltas, at_least=0, at_most=3, whole=True)
        check_choice("normalize", self.normalize, ("none", "speaker", "utterance"))
        check_number("n_components", self.n_components, at_least=1, whole=True, optional=True)
        check_number("context", self.context, at_least=0, at_most=50, whole=True)

    @property
    def expected_width(self) -> int:
        """The number of values in a stored frame, for estimates of memory and disk."""
        return self.n_components or N_CEPSTRA * (1 + self.deltas)

    def extraction_key(self) -> list[object]:
        """Return all that `extract` depends on, besides the samples."""
        return [type(self).__name__, self.sample_rate]

    def pinned_settings(self) -> dict[str, str]:
        """Return the settings that a saved model must add to get the same features later."""
        return {}

    def prepare(self) -> None:
        """Load what `extract` needs, so that a failure here isn't blamed on a recording."""

    def move_to(self, device: str) -> None:
        """Put what `prepare` has loaded on a torch device, if it can run there."""

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        """Compute one row for each frame of the 10 ms grid."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Mfcc(FrameFeatures):
    """Mel-frequency cepstral coefficients, with the settings of `FrameFeatures`.

    Examples
    --------
    >>> Mfcc(sample_rate=8000).extract(np.zeros(8000), n_threads=1).shape
    (98, 13)
    """

    deltas: int = 1
    normalize: str = "speaker"
    context: int = 3

    graph_defaults = CEPSTRAL_GRAPH

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        return mfcc(samples, self.sample_rate).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Plp(FrameFeatures):
    """Perceptual linear prediction cepstra, with the settings of `FrameFeatures`.

    Examples
    --------
    >>> Plp().extract(np.zeros(16000), n_threads=1).shape
    (98, 13)
    """

    deltas: int = 2
    normalize: str = "speaker"
    context: int = 3

    graph_defaults = CEPSTRAL_GRAPH

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        return plp(samples, self.sample_rate).astype(np.float32)
