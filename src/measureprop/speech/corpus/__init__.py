"""Parsing a folder of recordings, making a data set of its frames, and writing its labels."""
