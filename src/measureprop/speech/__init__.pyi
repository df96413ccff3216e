from .corpus.source import Corpus as Corpus
from .corpus.source import read_corpus as read_corpus
from .formats.audio import read_audio as read_audio
from .predictions import Decoder as Decoder  # It is defined in hmm/decoder.py.
