"""Turning a source of speech into a data set, without fitting anything."""

from measureprop.features.choice import Features
from measureprop.features.recipes import Mfcc
from measureprop.speech.encoder import SpeechEncoder


def encode(source, context, recipe=None):
    return SpeechEncoder(Features(recipe or Mfcc())).fit_transform(source, context)
