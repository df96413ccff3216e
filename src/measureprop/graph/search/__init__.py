"""Nearest-neighbour search: exact, or through an IVF index."""
