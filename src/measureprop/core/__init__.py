"""The types that all other parts share: rows, labels, the Dataset and the Posterior."""
