# `python -m docs` generates this file. docs/configuration.md explains the keys.
name: radius
_target_: measureprop.graph.radius_graph
radius: null
n_neighbors: 10
metric: euclidean
covariance: none
ordering: auto
temporal_weight: 0.0
discriminant_axes: 0
