"""Finding nearest neighbours: exactly, by NN-descent, in shards, or by walking a graph."""
