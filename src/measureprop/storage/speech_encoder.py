"""The stored form of a fitted `SpeechEncoder`, which is the part `learnt` of a saved model."""

from typing import Any

from measureprop.features.choice import Features
from measureprop.features.layer_axes import LayerAxes
from measureprop.speech.corpus.origin import TextGridStyle
from measureprop.speech.encoder import SpeechEncoder
from measureprop.storage.codecs import attribute_codec

STYLE = attribute_codec(TextGridStyle, "tier spellings encoding")
LAYER_AXES = attribute_codec(LayerAxes, "moments phones boundaries")


def encode_speech_encoder(encoder: SpeechEncoder) -> dict[str, Any]:
    """Return the parts to store. Those that the encoder didn't learn are left out."""
    parts: dict[str, Any] = {"projection": encoder.projection}
    if isinstance(encoder.projection, LayerAxes):
        parts = {"projection": None, "axes": LAYER_AXES.split(encoder.projection)}
    if encoder.style:
        parts["style"] = STYLE.split(encoder.style)
    if encoder.phones is not None:
        parts.update(phones=encoder.phones, pause=encoder.pause, is_phonetic=encoder.is_phonetic)
        parts.update(fills_silence=encoder.fills_silence)
    return parts


def decode_speech_encoder(parts: dict[str, Any], features: Features) -> SpeechEncoder:
    return SpeechEncoder(
        features,
        projection=LAYER_AXES.build(parts["axes"]) if "axes" in parts else parts["projection"],
        style=STYLE.build(parts["style"]) if "style" in parts else None,
        phones=parts.get("phones"),
        pause=parts.get("pause"),
        is_phonetic=parts.get("is_phonetic", False),
        fills_silence=parts.get("fills_silence", False),
    )
