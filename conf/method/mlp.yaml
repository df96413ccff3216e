# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: mlp
  _target_: measureprop.estimators.SupervisedMLP
  hidden_units: 512
  l2: 1.0
  standardize: true
  n_updates: 400
  random_state: ${seed}
paper_grid:
  hidden_units: [128, 512]
  l2: [0.1, 1.0, 3.0]
