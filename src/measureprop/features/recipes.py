"""Recipes for speech features: the settings that turn a recording into rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from measureprop.features.cepstra import N_CEPSTRA, mfcc, plp
from measureprop.features.framing import STEP_SECONDS, check_samples, count_frames
from measureprop.utils.checks import InputError, check_choice, check_number, setting

SPEECH_GRAPH: dict[str, Any] = {"one_sided": 1.0}  # This is the paper's graph.
CEPSTRAL_GRAPH = SPEECH_GRAPH | {"metric": "cosine", "covariance": "diagonal"}

MAX_LENGTH_ERROR = 0.08  # A function's frames may span this many seconds more or less than ours.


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

    manages_threads: ClassVar[bool] = False  # If true, recordings are processed one at a time.
    # What the graph's "auto" settings mean for these features.
    graph_defaults: ClassVar[dict[str, Any]] = SPEECH_GRAPH
    # Raise this when a change to `extract` alters only its rounding. That invalidates the cached
    # frames but keeps the data's fingerprint, so that a checkpoint still finds its graph.
    rounding_version: ClassVar[int] = 0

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

    def prepare(self, device: str) -> None:
        """Load any network onto this torch device, so that no recording is blamed for a failure."""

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
    rounding_version = 1

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        return mfcc(samples, self.sample_rate)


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
    rounding_version = 1

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        return plp(samples, self.sample_rate)


@dataclass(frozen=True, kw_only=True)
class FunctionFeatures(FrameFeatures):
    """Features from your own `function`, which gives a frame every `frame_step` seconds.

    `function` maps samples to an array of shape (n_frames, n_values), and `title` names it in
    messages. The other parameters are those of `FrameFeatures`.

    Examples
    --------
    >>> energy = FunctionFeatures(function=lambda samples: samples.reshape(-1, 160).var(axis=1))
    >>> energy.extract(np.zeros(16000), n_threads=1).shape
    (98, 1)
    """

    function: Callable[[np.ndarray], ArrayLike]
    title: str = "The feature function"
    frame_step: float = STEP_SECONDS

    manages_threads: ClassVar[bool] = True  # The user's function may not be thread-safe.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("frame_step", self.frame_step, above=0, at_most=0.5)

    @cached_property
    def expected_width(self) -> int:
        """The width of a frame, measured on noise. This also reveals a wrong shape early."""
        noise = np.random.default_rng(0).uniform(-0.1, 0.1, 2 * self.sample_rate)
        width = self.extract(noise.astype(np.float32), 1).shape[1]
        return self.n_components or width * (1 + self.deltas)

    def extraction_key(self) -> list[object]:
        return [*super().extraction_key(), self.frame_step]

    def _check_frames(self, output: ArrayLike, n_wanted: int) -> np.ndarray:
        try:
            frames = np.asarray(output, np.float32)
        except (TypeError, ValueError):
            frames = np.zeros((), np.float32)
        if frames.ndim == 1:
            frames = frames[:, None]
        if frames.ndim != 2 or not frames.size:
            raise InputError(
                f"{self.title} must return numbers of the shape (frames, values); "
                f"got {type(output).__name__} of the shape {frames.shape}."
            )
        seconds = n_wanted * STEP_SECONDS
        if abs(len(frames) * self.frame_step - seconds) > MAX_LENGTH_ERROR + self.frame_step:
            raise InputError(
                f"{self.title} gave the shape {frames.shape} for {seconds:.2f} s, where about "
                f"{round(seconds / self.frame_step)} rows were expected. Return one row for each "
                f"frame, and set {setting('features.frame_step')} to the seconds between frames."
            )
        if not np.isfinite(frames).all():
            raise InputError(f"{self.title} gave NaN or infinity.")
        return frames

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        samples = check_samples(samples, self.sample_rate)
        n_wanted = count_frames(len(samples), self.sample_rate)
        frames = self._check_frames(self.function(samples), n_wanted)
        # Align the two grids' centres. A tie goes to the earlier frame, as padding is at the end.
        from_middle = (np.arange(n_wanted) - (n_wanted - 1) / 2) * STEP_SECONDS / self.frame_step
        nearest = np.ceil(from_middle + (len(frames) - 1) / 2 - 0.5 - 1e-6).astype(int)
        return frames[np.clip(nearest, 0, len(frames) - 1)]
