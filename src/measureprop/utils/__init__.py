"""Input checks, messages, and text files."""
