# @package _global_
method:
  name: mlp
  _target_: measureprop.estimators.SupervisedMLP
  # The width of the hidden layer.
  hidden_units: 512
  l2: 1.0
  standardize: true
  n_updates: 400
  random_state: ${seed}
paper_grid: # the paper tunes these two, but gives no values
  hidden_units: [128, 512]
  l2: [0.1, 1.0, 3.0]
