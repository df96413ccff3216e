"""Readers and writers of audio, label, transcript and dictionary files.

A reader only parses a file into plain records, whose intervals are all `Segment`s. The entry points
are `audio.read_audio`, `label_files.read_alignments`, `dictionary.read_dictionary` and the readers
in `transcripts`.
"""
