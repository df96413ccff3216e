"""Studies: one file that compares methods on data sets, and the folder of its trials."""
