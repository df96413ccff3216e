"""The format of saved models."""
