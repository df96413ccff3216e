"""Hidden Markov models of phones.

`lattice` has the searches for forced alignment, over phones whose three states have their own
emissions. `phone_loop` has those for a bigram over classes with a minimum duration, and `decoder`
applies them to a classifier's probabilities.
"""
