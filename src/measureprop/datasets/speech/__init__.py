"""Reading trees of audio files and their alignments."""

from measureprop.datasets.speech.source import Speech

__all__ = ["Speech"]
