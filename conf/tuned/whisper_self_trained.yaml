# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  nu: 0.01
  standardize: false
  graph_weight: 0.2
  window: [-1, 0, 1]
  n_epochs: 1000
  noise: 2.0
  n_steps: 1000
  n_rounds: 2
  frame_weight: 1.0
