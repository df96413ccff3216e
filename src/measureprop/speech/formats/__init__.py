"""Readers and writers of audio, label, transcript and dictionary files.

A reader only parses a file into plain records, whose intervals are all `Segment`s. The label
formats are listed in `label_files.LABEL_READERS`.
"""
