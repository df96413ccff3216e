"""Forced alignment of transcripts, with a GMM-HMM that is trained on the corpus itself.

`lexicon` turns a text into a lattice of phones, `paths` finds the Viterbi path through it, and
`mismatch` judges whether the text belongs to the recording. `aligner` combines these steps for one
recording and `corpus` for many. `training` estimates the model.
"""
