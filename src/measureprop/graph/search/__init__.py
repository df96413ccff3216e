"""Finding nearest neighbours: exactly, by NN-descent, along time, in shards, or by a walk."""
