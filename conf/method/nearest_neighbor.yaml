# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: nearest_neighbor
  _target_: measureprop.estimators.NearestNeighbor
  k: 1
  random_state: ${seed}
paper_grid:
  k: [1, 3, 5, 10]
