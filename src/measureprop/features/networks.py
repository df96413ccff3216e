"""The base class of features from pretrained speech encoders, and Whisper's forward pass.

A "state" is a hidden state of the encoder, and a "mel" is one 10 ms frame of the log mel spectrum.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import scipy

from measureprop.features.framing import window_and_step
from measureprop.features.pretrained import explain_load_errors, find_config, resolve_revision
from measureprop.features.recipes import SPEECH_GRAPH, FrameFeatures
from measureprop.runtime.devices import annotate_gpu_memory_errors
from measureprop.runtime.threads import row_blocks
from measureprop.utils.checks import InputError, check_number, import_extra, setting

MEL_BLOCK_FRAMES = 3000  # the number of frames whose spectra are computed at once
MEL_RANGE = 8.0  # Whisper's log mels are clipped 8 powers of ten below the recording's maximum.
MELS_PER_STATE = 2  # Whisper has a hidden state every 20 ms.
WINDOW_MELS = 3000  # Whisper sees at most 30 s at once.
# Whisper was trained on inputs padded with silence, so up to 5 s of silence are appended. Padding
# to the full window gains little more, and would make a short input as slow as 30 s of speech.
SILENT_MELS = 500


def check_layers(name: str, layers: list[int]) -> None:
    if not isinstance(layers, list | tuple) or not layers:
        raise InputError(f"{name} must name at least one layer, in a list; got {layers!r}.")
    for layer in layers:
        check_number(name, layer, at_least=0, whole=True)


def interpolate(states: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate the states linearly at fractional row numbers, which are clipped to the ends."""
    positions = np.clip(positions, 0, len(states) - 1)
    before = positions.astype(int)
    after = np.minimum(before + 1, len(states) - 1)
    share = (positions - before)[:, None]
    return (1 - share) * states[before] + share * states[after]


def _apply_linear(linear: Any, rows: Any) -> Any:
    """Apply a torch layer. On AMD's processors, oneDNN is twice as fast as torch's default."""
    import torch

    if rows.is_cpu and torch.backends.mkldnn.is_available():
        return linear(rows.to_mkldnn()).to_dense()
    return linear(rows)


def _apply_whisper_layer(layer: Any, state: Any) -> Any:
    """Return the state, of shape (n_states, width), after one layer of Whisper's encoder."""
    from torch.nn.functional import scaled_dot_product_attention

    attention, normalised = layer.self_attn, layer.self_attn_layer_norm(state)
    by_head = (
        _apply_linear(linear, normalised)
        .view(1, len(state), attention.num_heads, -1)
        .swapaxes(1, 2)
        for linear in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    attended = scaled_dot_product_attention(*by_head).swapaxes(1, 2).reshape(state.shape)
    state = state + _apply_linear(attention.out_proj, attended)
    hidden = layer.activation_fn(_apply_linear(layer.fc1, layer.final_layer_norm(state)))
    return state + _apply_linear(layer.fc2, hidden)


@dataclass(frozen=True, kw_only=True)
class PretrainedFeatures(FrameFeatures):
    """The base of the recipes that read the hidden states of a Hugging Face model."""

    model: str
    revision: str | None = None
    normalize: str = "speaker"

    extra: ClassVar[str]  # the extra that installs what the recipe needs
    spare_layers: ClassVar[int] = 0  # how many layers are loaded above the last of `state_layers`
    # The columns are not standardised, so that principal components are weighted by their variance.
    graph_defaults = SPEECH_GRAPH | {"metric": "cosine", "covariance": "none", "bandwidth": "rms"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.model, Path) or str(self.model).startswith("~"):
            object.__setattr__(self, "model", str(Path(self.model).expanduser()))

    @property
    def state_layers(self) -> list[int]:
        """The layers whose states are computed, in the order in which they are concatenated."""
        raise NotImplementedError

    @cached_property
    def _exact_revision(self) -> str:
        return resolve_revision(self.model, self.revision, extra=self.extra)

    @cached_property
    def _config_path(self) -> Path:
        return find_config(self.model, self._exact_revision, extra=self.extra)

    @cached_property
    def _config(self) -> dict[str, Any]:
        """The model's config.json, which is read without importing torch."""
        path = self._config_path
        with explain_load_errors(self.model):
            return json.loads(path.read_text("utf-8"))

    @property
    def _is_whisper(self) -> bool:
        return self._config.get("model_type") == "whisper"

    def pinned_settings(self) -> dict[str, str]:
        return {"revision": self._exact_revision}

    def _check_depth(self, n_layers: int) -> None:
        if max(self.state_layers) > n_layers:
            raise InputError(
                f"A layer must be at most {n_layers} for {self.model}; got {self.state_layers}."
            )

    def _load_whisper(self, n_layers: int, **options: str) -> Any:
        """Load the first layers of Whisper's encoder. The other weights are never read."""
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        network, report = WhisperEncoder.from_pretrained(
            self.model,
            encoder_layers=min(n_layers, self._config["encoder_layers"]),
            key_mapping={r"^(model\.)?encoder\.": ""},
            output_loading_info=True,
            **options,
        )
        if report["missing_keys"]:
            raise ValueError(f"its files lack weights such as {min(report['missing_keys'])}")
        return network

    @cached_property
    def _network(self) -> tuple[Any, Any]:
        """The model's preprocessor, and its encoder without the layers that aren't needed."""
        import_extra("torch", extra=self.extra, purpose="A pretrained encoder")
        library = import_extra("transformers", extra=self.extra, purpose="A pretrained encoder")
        library.logging.set_verbosity_error()  # hides a warning about the unused layers
        if any(
            path.suffix in (".safetensors", ".bin") for path in self._config_path.parent.iterdir()
        ):
            library.logging.disable_progress_bar()  # Only a download takes long enough for one.
        options = {} if Path(self.model).is_dir() else self.pinned_settings()
        n_layers = max(self.state_layers) + self.spare_layers
        with explain_load_errors(self.model):
            if self._is_whisper:
                preprocess = library.WhisperFeatureExtractor.from_pretrained(self.model, **options)
                network = self._load_whisper(n_layers, **options)
            else:
                preprocess = library.AutoFeatureExtractor.from_pretrained(self.model, **options)
                network = library.AutoModel.from_pretrained(self.model, **options)
                network = network.get_encoder() if network.config.is_encoder_decoder else network
        if (rate := getattr(preprocess, "sampling_rate", None)) != self.sample_rate:
            raise InputError(f"{self.model} needs {setting('features.sample_rate', rate)}.")
        stack = getattr(network, "encoder", network)
        if hasattr(stack, "layers"):
            self._check_depth(len(stack.layers))
            stack.layers = stack.layers[:n_layers]
        return preprocess, network.float().eval()

    @annotate_gpu_memory_errors()
    def prepare(self, device: str) -> None:
        self._network[1].to(device)

    def compute_mels(self, samples: np.ndarray) -> np.ndarray:
        """Return Whisper's log mels for a recording of any length, every 10 ms from time 0.

        `WhisperFeatureExtractor` would hold the spectra of the whole recording in memory at once.
        """
        filters = self._network[0].mel_filters.astype(np.float32)
        window, step = window_and_step(self.sample_rate)
        padded = np.pad(samples.astype(np.float32, copy=False), window // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::step]
        taper = np.hanning(window + 1)[:-1].astype(np.float32)
        mels = np.empty((len(frames), filters.shape[1]), np.float32)
        for block in row_blocks(len(frames), MEL_BLOCK_FRAMES):
            power = np.abs(scipy.fft.rfft(frames[block] * taper)) ** 2
            mels[block] = np.log10(np.maximum(power @ filters, 1e-10))
        return mels.clip(min=mels.max() - MEL_RANGE, out=mels) / 4 + 1

    @annotate_gpu_memory_errors()
    def encode_mels(self, mels: np.ndarray) -> np.ndarray:
        """Return Whisper's states for up to 30 s of log mels, every 20 ms from time 0.

        This calls the encoder's parts, because its `forward` takes nothing shorter than 30 s.
        """
        import torch
        from torch.nn.functional import gelu

        network = self._network[1]
        silence = ((0, min(SILENT_MELS, WINDOW_MELS - len(mels))), (0, 0))
        padded = np.pad(mels, silence, constant_values=mels.min())
        with torch.inference_mode():
            inputs = torch.tensor(padded.T[None], dtype=torch.float32, device=network.device)
            state = gelu(network.conv2(gelu(network.conv1(inputs))))[0].T.contiguous()
            states = [state + network.embed_positions.weight[: len(state)]]
            for layer in network.layers[: max(self.state_layers)]:
                states.append(_apply_whisper_layer(layer, states[-1]))
            kept = torch.hstack([states[number].half() for number in self.state_layers])
            return kept[: -(-len(mels) // MELS_PER_STATE)].cpu().numpy()
