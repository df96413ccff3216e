"""Translating what earlier releases stored into today's formats, before other code reads it."""
