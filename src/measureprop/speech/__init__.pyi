from .corpus.source import Corpus as Corpus
from .corpus.source import read_corpus as read_corpus
from .decoding import Decoder as Decoder
from .formats.audio import read_audio as read_audio
