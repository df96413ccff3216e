"""Turning the command line and the Hydra configuration into library objects."""
