# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: self_trained
  _target_: measureprop.SelfTrained
  hidden_units: 256
  noise: 0.7
  standardize: true
  n_epochs: 30
  n_steps: 5000
  round_steps: null
  n_rounds: 4
  graph_weight: 1.2
  window: [-8, -6, -4, -2, -1, 0, 1, 2, 4, 6, 8]
  frame_weight: 0.5
  adapt: true
  mu: 0.01
  nu: 0.001
  random_state: ${seed}
paper_grid:
  noise: [0.6, 1.0]
  graph_weight: [0.6, 1.2]
