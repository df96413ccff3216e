# `python -m docs` generates this file. docs/configuration.md explains the keys.
n_neighbors: 10
metric: euclidean
covariance: none
bandwidth: local
search: auto
ordering: auto
temporal_weight: 0.0
one_sided: 0.2
discriminant_axes: 0
