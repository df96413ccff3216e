# `python -m docs` generates this file. docs/configuration.md explains the keys.
name: mutual_knn
_target_: measureprop.graph.mutual_knn_graph
n_neighbors: 10
bandwidth: local
search: auto
metric: euclidean
covariance: none
ordering: auto
temporal_weight: 0.0
discriminant_axes: 0
