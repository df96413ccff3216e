"""Hidden states of a pretrained speech encoder, on the 10 ms frame grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from measureprop._checks import InputError, check_number, import_extra
from measureprop._storage import file_digest
from measureprop._threads import row_blocks
from measureprop.features.framing import STEP_SECONDS, checked_samples, frame_count, window_and_step
from measureprop.features.recipes import FrameFeatures

MARGIN_FRAMES = 100  # heard on both sides of a chunk, then dropped


@dataclass(frozen=True, kw_only=True)
class Wav2Vec2(FrameFeatures):
    """The states after one layer of a Hugging Face model, given by its name or its folder."""

    model: str = "facebook/wav2vec2-base-960h"
    layer: int = 4
    chunk_seconds: float = 15.0

    threads_itself: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("layer", self.layer, at_least=0, whole=True)
        check_number("chunk_seconds", self.chunk_seconds, at_least=1, at_most=28)

    @cached_property
    def _local_files(self) -> list[str]:
        folder = Path(self.model)
        return (
            [file_digest(path) for path in sorted(folder.iterdir()) if path.is_file()]
            if folder.is_dir()
            else []
        )

    def extraction_key(self) -> list[object]:
        return [
            *super().extraction_key(),
            self._local_files or self.model,
            self.layer,
            self.chunk_seconds,
        ]

    @cached_property
    def _network(self) -> tuple[Any, Any]:
        import_extra("torch", extra="wav2vec2", purpose="features=wav2vec2")
        transformers = import_extra("transformers", extra="wav2vec2", purpose="features=wav2vec2")
        transformers.logging.set_verbosity_error()  # the unused output layer is no news
        transformers.logging.disable_progress_bar()
        try:
            preprocess = transformers.AutoFeatureExtractor.from_pretrained(self.model)
            network = transformers.AutoModel.from_pretrained(self.model).float().eval()
        except (OSError, ValueError) as error:
            raise InputError(
                f"Can't load the speech encoder {self.model!r}: {str(error).splitlines()[0]}"
            ) from error
        if getattr(preprocess, "sampling_rate", None) != self.sample_rate:
            raise InputError(
                f"{self.model} needs "
                f"features.sample_rate={getattr(preprocess, 'sampling_rate', None)}."
            )
        network = network.get_encoder() if network.config.is_encoder_decoder else network
        stack = getattr(network, "encoder", network)
        if hasattr(stack, "layers"):
            if self.layer > len(stack.layers):
                raise InputError(
                    f"layer must be at most {len(stack.layers)} for {self.model}; got {self.layer}."
                )
            # One layer more than needed: some encoders normalise the output of their last.
            stack.layers = stack.layers[: self.layer + 1]
        return preprocess, network

    def prepare(self) -> None:
        _ = self._network

    def _encode(self, samples: np.ndarray) -> np.ndarray:
        import torch

        preprocess, network = self._network
        inputs = preprocess(samples, sampling_rate=self.sample_rate, return_tensors="pt")
        with torch.inference_mode():
            states = (
                network(**inputs, output_hidden_states=True).hidden_states[self.layer][0].numpy()
            )
        heard = getattr(preprocess, "n_samples", len(samples))  # Whisper pads to a fixed length
        stride = getattr(network.config, "inputs_to_logits_ratio", None) or heard / len(states)
        place = (
            np.arange(frame_count(len(samples), self.sample_rate))
            * window_and_step(self.sample_rate)[1]
            / stride
        )
        before = np.minimum(place.astype(int), len(states) - 1)
        share = (place % 1)[:, None]
        return (1 - share) * states[before] + share * states[
            np.minimum(before + 1, len(states) - 1)
        ]

    def extract(self, samples: np.ndarray, n_threads: int) -> np.ndarray:
        self.prepare()
        import torch

        torch.set_num_threads(n_threads)
        samples = checked_samples(samples, self.sample_rate)
        window, step = window_and_step(self.sample_rate)
        chunks = []
        for frames in row_blocks(
            frame_count(len(samples), self.sample_rate),
            2 * int(self.chunk_seconds / STEP_SECONDS / 2),
        ):
            first = max(0, frames.start - MARGIN_FRAMES)
            states = self._encode(
                samples[first * step : (frames.stop + MARGIN_FRAMES - 1) * step + window]
            )
            chunks.append(states[frames.start - first : frames.stop - first].astype(np.float16))
        return np.concatenate(chunks)
