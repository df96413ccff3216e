# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: gcn
  _target_: measureprop.estimators.GCN
  hidden_units: 16
  dropout: 0.5
  learning_rate: 0.01
  weight_decay: 0.0005
  n_epochs: 200
  random_state: ${seed}
paper_grid:
  hidden_units: [16, 64]
  weight_decay: [5.0e-05, 0.0005, 0.005]
