"""Forced alignment of transcripts, with a GMM-HMM that is trained on the corpus itself.

`lexicon` turns a text into a lattice of phones, `paths` finds the Viterbi path through it, and
`doubts` judges whether the text belongs to the recording. `second_search` improves the path's
phones, with a probe and with `departures` from the dictionary. `aligner` combines these steps, and
`training` estimates the model. A piece is a stretch of a recording that is aligned by itself.
"""
