"""Hidden states of a pretrained speech encoder, on the 10 ms frame grid."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from measureprop.features.framing import STEP_SECONDS, check_samples, count_frames, window_and_step
from measureprop.features.networks import (
    MELS_PER_STATE,
    PretrainedFeatures,
    check_layers,
    interpolate,
)
from measureprop.runtime.devices import annotate_gpu_memory_errors
from measureprop.runtime.threads import row_blocks
from measureprop.utils.checks import check_number, import_extra

PROBE_SECONDS = 4  # the length of the noise on which the encoder's stride is measured
MARGIN_FRAMES = 100  # the context that is encoded on each side of a chunk, and then dropped


@dataclass(frozen=True, kw_only=True)
class Wav2Vec2(PretrainedFeatures):
    """The hidden states of a Hugging Face `model` after a `layer`, or after several side by side.

    The default model is by Baevski et al. (2020). Further parameters are those of `FrameFeatures`.

    Parameters
    ----------
    model : str
        A Hugging Face name, or a folder.
    revision : str, optional
        A branch, tag or commit, which a saved model is pinned to. By default it is the one that is
        already downloaded, or else the latest.
    layer : int or list of int
        A layer, or a list of them. Eight layers cache 4.4 GB for an hour of speech.
    chunk_seconds : float
        Long recordings are encoded in chunks of this length.
    full_window : bool
        Whether a Whisper model gets every chunk padded to 30 s, which is much slower. `Whisper`
        makes better use of such a model.

    Examples
    --------
    >>> from measureprop import Labeller
    >>> labeller = Labeller(features=Wav2Vec2(layer=[4, 8], n_components=128))
    """

    model: str = "facebook/wav2vec2-base-960h"
    layer: int | list[int] = 4
    chunk_seconds: float = 15.0
    full_window: bool = False
    n_components: int | None = 96

    manages_threads: ClassVar[bool] = True
    extra: ClassVar[str] = "wav2vec2"
    spare_layers: ClassVar[int] = 1  # Some encoders normalise the output of their last layer.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layers("layer", self.state_layers)
        check_number("chunk_seconds", self.chunk_seconds, at_least=1, at_most=28)

    @property
    def state_layers(self) -> list[int]:
        return self.layer if isinstance(self.layer, list) else [self.layer]

    @property
    def _skips_padding(self) -> bool:
        return self._is_whisper and not self.full_window

    def extraction_key(self) -> list[object]:
        key = [*super().extraction_key(), self._exact_revision, self.layer, self.chunk_seconds]
        return [*key, "without padding"] if self._skips_padding else key

    @annotate_gpu_memory_errors()
    def _compute_states(self, samples: np.ndarray) -> np.ndarray:
        import torch

        if self._skips_padding:
            return self.encode_mels(self.compute_mels(samples))
        preprocess, network = self._network
        inputs = preprocess(samples, sampling_rate=self.sample_rate, return_tensors="pt")
        with torch.inference_mode():
            states = network(**inputs.to(network.device), output_hidden_states=True).hidden_states
        return np.hstack([states[layer][0].cpu().numpy() for layer in self.state_layers])

    @cached_property
    def _timing(self) -> tuple[float, float]:
        """The first state's centre and the stride, in samples. A config may misstate the stride."""
        network = self._network[1]
        window, step = window_and_step(self.sample_rate)
        if self._is_whisper:
            return 0.0, MELS_PER_STATE * step
        noise = np.random.default_rng(0).uniform(-0.1, 0.1, PROBE_SECONDS * self.sample_rate)
        n_states = len(self._compute_states(noise.astype(np.float32)))
        finest = math.prod(getattr(network.config, "conv_stride", [step]))
        stride = finest * max(1, round(len(noise) / n_states / finest))
        return window / 2 + (stride - finest) / 2, stride  # a wider stride pools finer states

    def _encode(self, samples: np.ndarray) -> np.ndarray:
        """Return the states, interpolated at the centres of our frames."""
        states = self._compute_states(samples)
        first_centre, stride = self._timing
        window, step = window_and_step(self.sample_rate)
        centres = np.arange(count_frames(len(samples), self.sample_rate)) * step + window / 2
        return interpolate(states, (centres - first_centre) / stride)

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        import_extra("torch", extra="wav2vec2", purpose="wav2vec2").set_num_threads(n_threads)
        samples = check_samples(samples, self.sample_rate)
        window, step = window_and_step(self.sample_rate)
        chunks = []
        # An even number, so that every chunk starts on the encoder's 20 ms grid.
        chunk_frames = 2 * int(self.chunk_seconds / STEP_SECONDS / 2)
        for frames in row_blocks(count_frames(len(samples), self.sample_rate), chunk_frames):
            first = max(0, frames.start - MARGIN_FRAMES)
            end = (frames.stop + MARGIN_FRAMES - 1) * step + window
            states = self._encode(samples[first * step : end])
            chunks.append(states[frames.start - first : frames.stop - first].astype(np.float16))
        return np.concatenate(chunks)
