"""Turning the probabilities of single frames into sequences of phones."""
