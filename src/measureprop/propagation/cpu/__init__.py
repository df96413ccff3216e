"""The solvers' passes on a processor. Only this package knows how their rows are laid out."""
