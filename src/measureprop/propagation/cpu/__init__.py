"""The solvers' passes over the graph on a CPU. Only this package knows the rows' memory layout."""
