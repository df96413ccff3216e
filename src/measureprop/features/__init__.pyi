from .cepstra import mfcc as mfcc
from .cepstra import plp as plp
from .recipes import FrameFeatures as FrameFeatures
from .recipes import FunctionFeatures as FunctionFeatures
from .recipes import Mfcc as Mfcc
from .recipes import Plp as Plp
from .wav2vec2 import Wav2Vec2 as Wav2Vec2
from .whisper import Whisper as Whisper
