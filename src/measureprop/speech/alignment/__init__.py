"""Aligning transcripts to recordings, with a hidden Markov model that is trained on the corpus."""
