"""Steps between a method and its output. Each takes a `Posterior` and gives a `Posterior`."""
