"""Reading a folder of recordings into a Dataset, and writing labels back for it."""
