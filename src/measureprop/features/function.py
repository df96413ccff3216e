"""A user's own function from samples to frames, resampled to the 10 ms frame grid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from measureprop.features.framing import STEP_SECONDS, check_samples, count_frames
from measureprop.features.recipes import FrameFeatures
from measureprop.utils.checks import InputError, check_number, setting

MAX_LENGTH_ERROR = 0.08  # the seconds that padding or a longer window may add or remove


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

    threads_itself: ClassVar[bool] = True  # The user's function may not be thread-safe.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("frame_step", self.frame_step, above=0, at_most=0.5)

    @cached_property
    def expected_width(self) -> int:
        """The values in a frame, from a trial on noise, which also reveals a wrong shape early."""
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
