"""Reading and writing audio and phone labels."""

from measureprop.speech.audio import read_audio

__all__ = ["read_audio"]
