# @package _global_
# Chosen on held-out speakers of the TIMIT sample, none of them its test speakers.
method:
  nu: 0.01
  standardize: false
  noise: 2.0
  graph_weight: 0.2
  window: [-1, 0, 1]
  n_epochs: 1000
  n_steps: 1000
  n_rounds: 2
  frame_weight: 1.0
