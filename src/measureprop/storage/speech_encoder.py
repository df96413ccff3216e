"""The stored form of a fitted `SpeechEncoder`, which is the part `learnt` of a saved model."""

from typing import Any

from measureprop.features.choice import Features
from measureprop.speech.corpus.filling import TextGridStyle
from measureprop.speech.encoder import SpeechEncoder


def encode_speech_encoder(encoder: SpeechEncoder) -> dict[str, Any]:
    """Return the parts to store. Those that the encoder didn't learn are left out."""
    parts: dict[str, Any] = {"projection": encoder.projection}
    if style := encoder.style:
        parts["style"] = {
            "tier": style.tier,
            "spellings": style.spellings,
            "encoding": style.encoding,
        }
    if encoder.phones is not None:
        parts |= {
            "phones": encoder.phones,
            "pause": encoder.pause,
            "is_phonetic": encoder.is_phonetic,
        }
    return parts


def decode_speech_encoder(parts: dict[str, Any], features: Features) -> SpeechEncoder:
    style = parts.get("style")
    return SpeechEncoder(
        features,
        projection=parts["projection"],
        style=TextGridStyle(style["tier"], style["spellings"], style["encoding"])
        if style
        else None,
        phones=parts.get("phones"),
        pause=parts.get("pause"),
        is_phonetic=parts.get("is_phonetic", False),
    )
