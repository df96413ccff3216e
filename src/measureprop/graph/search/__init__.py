"""Finding nearest neighbours: exactly, through an index of cells, or by a walk over the graph."""
