"""Speech features: arrays in, arrays out."""

from measureprop.features.cepstra import mfcc, plp

__all__ = ["mfcc", "plp"]
