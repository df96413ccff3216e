"""Nearest-neighbour search: exact, through an IVF index, or by beam search on the graph."""
