# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: smoothed
  _target_: measureprop.SmoothedFeatures
  n_steps: 10
  restart: 0.1
  concatenate: false
  C: 10.0
  class_weight: null
  class_proportions: null
  random_state: ${seed}
graph:
  metric: cosine
paper_grid:
  n_steps: [2, 10]
  C: [1.0, 10.0, 100.0]
