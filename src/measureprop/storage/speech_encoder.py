"""The stored form of a fitted `SpeechEncoder`, which is the part `learnt` of a saved model."""

from typing import Any

from measureprop.features.choice import Features
from measureprop.speech.encoder import SpeechEncoder


def encode_speech_encoder(encoder: SpeechEncoder) -> dict[str, Any]:
    return encoder.learnt


def decode_speech_encoder(parts: dict[str, Any], features: Features) -> SpeechEncoder:
    return SpeechEncoder(features, parts)
