"""Readers and writers of audio and label files."""
