"""One module per source of data. Each has a dataclass of settings whose `load` returns a Dataset."""
