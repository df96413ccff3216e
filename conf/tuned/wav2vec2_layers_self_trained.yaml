# @package _global_
# Chosen on the TIMIT sample's dev speakers.
method:
  nu: 0.01
  standardize: false
  noise: 2.5
  graph_weight: 0.2
  window: [-1, 0, 1]
  n_epochs: 1000
  n_steps: 1500
  n_rounds: 1
