n_neighbors: 10
metric: euclidean # or cosine
covariance: none # diagonal or full
bandwidth: local # rms, mean or a number
search: auto # exact or approximate
ordering: auto # none, multilevel or overlap
temporal_weight: 0.0 # edges between consecutive frames of an utterance
