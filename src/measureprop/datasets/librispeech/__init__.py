"""Mini LibriSpeech, with forced alignments: public speech at the size of TIMIT."""

from measureprop.datasets.librispeech.source import LibriSpeech, LibriSpeechUtterances

__all__ = ["LibriSpeech", "LibriSpeechUtterances"]
