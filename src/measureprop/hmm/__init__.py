"""Hidden Markov models of phones.

`lattice` has the searches for forced alignment, where a transcript limits the order of the phones.
`phone_loop` has those for recognition, where any phone may follow any other, and `decoder` applies
them to a classifier's probabilities.
"""
