"""Scores on held-out labels, a supervised baseline, and notes on what the scores hide."""
