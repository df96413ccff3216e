# Two rows are joined if either is among this many nearest of the other.
n_neighbors: 10
metric: euclidean # or cosine
# Leave the columns as they are (`none`), standardise them (`diagonal`), whiten them (`full`), or standardise them and weigh each by how much of it the labels explain (`weighted`).
covariance: none
bandwidth: local # rms, mean or a number
# The factor on an edge that only one of its ends lists. It is 1, as in the paper, for speech, for the kernel machines and with `tune=paper`.
one_sided: 0.2
# `exact` or `approximate`. `auto` searches small, sparse and low-dimensional inputs exactly.
search: auto
ordering: auto # none, multilevel or overlap
# The weight of an edge between consecutive frames of an utterance.
temporal_weight: 0.0
