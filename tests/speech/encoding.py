"""Turning a source of speech into a data set, without fitting anything."""

import pytest

from measureprop.features import Whisper
from measureprop.features.choice import Features
from measureprop.features.recipes import Mfcc
from measureprop.speech.encoder import SpeechEncoder


def tiny_whisper(folder, **settings):
    """Save a small Whisper with random weights in the folder, and return a recipe that uses it."""
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("torch").manual_seed(0)
    sizes = {"d_model": 24, "encoder_layers": 6, "encoder_ffn_dim": 48, "decoder_layers": 1}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = transformers.WhisperConfig(init_std=0.2, **sizes, **heads)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return Whisper(model=str(folder), **{"n_components": 32} | settings)


def encode(source, context, recipe=None):
    return SpeechEncoder(Features(recipe or Mfcc())).fit_transform(source, context)
