# Two rows are joined if either is among this many nearest of the other.
n_neighbors: 10
metric: euclidean # or cosine
covariance: none # diagonal or full
bandwidth: local # rms, mean or a number
# `exact` or `approximate`. `auto` searches small, sparse and low-dimensional inputs exactly.
search: auto
ordering: auto # none, multilevel or overlap
# The weight of an edge between consecutive frames of an utterance.
temporal_weight: 0.0
