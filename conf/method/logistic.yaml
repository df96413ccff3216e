# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: logistic
  _target_: measureprop.estimators.Logistic
  C: 1.0
  standardize: true
  max_iter: 1000
  random_state: ${seed}
paper_grid:
  C: [0.01, 0.1, 1.0, 10.0, 100.0]
