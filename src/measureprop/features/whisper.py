"""The lower layers of Whisper's encoder, and the windows of 30 s in which it sees recordings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from measureprop.features.framing import (
    STEP_SECONDS,
    WINDOW_SECONDS,
    check_samples,
    count_frames,
)
from measureprop.features.networks import (
    MELS_PER_STATE,
    WINDOW_MELS,
    PretrainedFeatures,
    check_layers,
    interpolate,
)
from measureprop.runtime.storage import digest
from measureprop.runtime.threads import row_blocks
from measureprop.utils.checks import InputError, setting

MARGIN_MELS = 50  # the context that is encoded on each side of a cut, and then dropped
RESTART_MELS = 30_000  # `pack_windows` forces a new window once in five minutes, on average.
VERSION = 2  # This is part of a cache key. Raise it whenever a change alters the states.


class Excerpt(NamedTuple):
    """A whole recording, or a part of one that is too long for a window."""

    recording: int
    frames: slice  # the recording's 10 ms frames that get their features from this excerpt
    # These log mels are encoded, margins included. The range starts and stops at even numbers, so
    # it may end one row after the recording does.
    mels: slice

    @property
    def n_states(self) -> int:
        return (self.mels.stop - self.mels.start) // MELS_PER_STATE

    def to_frames(self, states: np.ndarray) -> np.ndarray:
        """Resample `states`, which has a row every 20 ms, at the centres of the 10 ms frames."""
        frames = np.arange(self.frames.start, self.frames.stop)
        centres = frames + WINDOW_SECONDS / STEP_SECONDS / 2
        return interpolate(states, (centres - self.mels.start) / MELS_PER_STATE)


def cut_recording(recording: int, n_frames: int) -> list[Excerpt]:
    """Cut a recording into the fewest excerpts of equal length that fit into a window."""
    n_mels = n_frames + 2 + n_frames % 2  # The mels reach to the end of the last frame.
    n_excerpts = 1 if n_mels <= WINDOW_MELS else -(-n_frames // (WINDOW_MELS - 2 * MARGIN_MELS))
    excerpts = []
    for frames in row_blocks(n_frames, 2 * -(-n_frames // (2 * n_excerpts))):
        mels = slice(max(frames.start - MARGIN_MELS, 0), min(frames.stop + MARGIN_MELS, n_mels))
        excerpts.append(Excerpt(recording, frames, mels))
    return excerpts


def pack_windows(excerpts: Sequence[Excerpt], keys: Sequence[object]) -> list[list[Excerpt]]:
    """Group consecutive excerpts into windows. `keys` holds the hash of each recording's audio.

    A few recordings, chosen by a hash of their key, always start a window. So adding or removing a
    recording changes only the windows up to the next of those, and the others stay in the cache.
    """
    windows: list[list[Excerpt]] = []
    room = 0
    for excerpt in excerpts:
        hashed = int(digest(keys[excerpt.recording]), 16) % RESTART_MELS
        forces_new_window = hashed < MELS_PER_STATE * excerpt.n_states
        if excerpt.n_states > room or forces_new_window:
            windows.append([])
            room = WINDOW_MELS // MELS_PER_STATE
        windows[-1].append(excerpt)
        room -= excerpt.n_states
    return windows


@dataclass(frozen=True, kw_only=True)
class Whisper(PretrainedFeatures):
    """Principal components of the lower layers of Whisper's encoder (Radford et al., 2023).

    It needs the extra `speech`. Further parameters are those of `FrameFeatures`.

    Parameters
    ----------
    model : str
        The Hugging Face name of a Whisper model, or a folder.
    revision : str, optional
        A branch, tag or commit, which a saved model is pinned to. By default it is the one that is
        already downloaded, or else the latest.
    layers : list of int
        The layers whose principal components are the features for classifying phones.
    boundary_layers : list of int
        The layers whose components help to place the boundaries.

    Examples
    --------
    >>> from measureprop import Labeller
    >>> labeller = Labeller(features=Whisper(model="openai/whisper-small", layers=[4, 6, 8]))
    """

    model: str = "openai/whisper-base"
    layers: list[int] = field(default_factory=lambda: [2, 3, 4, 5])
    boundary_layers: list[int] = field(default_factory=lambda: [1, 2])
    n_components: int | None = 256

    extra: ClassVar[str] = "speech"
    # Most of the variance is not phonetic, so the graph is built on discriminant axes.
    graph_defaults = PretrainedFeatures.graph_defaults | {"discriminant_axes": 48}

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layers("layers", self.layers)
        check_layers("boundary_layers", self.boundary_layers)
        if self.deltas:
            raise InputError(
                f"Whisper's features take no deltas. Set {setting('features.context')} instead."
            )

    @property
    def state_layers(self) -> list[int]:
        return sorted({*self.layers, *self.boundary_layers})

    @property
    def state_width(self) -> int:
        return len(self.state_layers) * self._config["d_model"]

    @property
    def expected_width(self) -> int:
        n_columns = len(self.find_columns(self.layers))
        return min(self.n_components or n_columns, n_columns)

    def find_columns(self, layers: list[int]) -> np.ndarray:
        """Return the columns of the states that belong to these layers."""
        return np.flatnonzero(np.isin(self.state_layers, layers).repeat(self._config["d_model"]))

    def extraction_key(self) -> list[object]:
        if not self._is_whisper:
            raise InputError(
                f"{self.model} is not a Whisper model. For other encoders, set "
                f"{setting('features', 'wav2vec2')}."
            )
        return [*super().extraction_key(), self._exact_revision, VERSION]

    @contextmanager
    def use_network(self, device: str) -> Iterator[None]:
        """Load the network, and limit torch to one thread for each caller within this block."""
        self.prepare(device)
        import torch

        n_threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(n_threads)

    def encode_window(self, window: Sequence[Excerpt], mels: Sequence[np.ndarray]) -> np.ndarray:
        """Return the excerpts' states one after the other, from their recordings' `mels`."""
        parts = [
            own.take(np.arange(excerpt.mels.start, excerpt.mels.stop), axis=0, mode="clip")
            for excerpt, own in zip(window, mels, strict=True)
        ]
        return self.encode_mels(np.concatenate(parts))

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        """Return the states of `layers` for one recording. A corpus uses `WindowExtractor`."""
        mels = self.compute_mels(check_samples(samples, self.sample_rate))
        excerpts = cut_recording(0, count_frames(len(samples), self.sample_rate))
        columns = self.find_columns(self.layers)
        parts = (e.to_frames(self.encode_window([e], [mels])[:, columns]) for e in excerpts)
        return np.concatenate([part.astype(np.float16) for part in parts])
