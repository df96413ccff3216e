# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: forest
  _target_: measureprop.estimators.Forest
  n_estimators: 100
  max_features: sqrt
  min_samples_leaf: 1
  random_state: ${seed}
paper_grid:
  max_features: [sqrt, 0.3]
  min_samples_leaf: [1, 3]
