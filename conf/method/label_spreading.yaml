# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: label_spreading
  _target_: measureprop.estimators.LabelSpreading
  alpha: 0.9
  max_iter: 2000
  tol: 0.001
  random_state: ${seed}
paper_grid:
  alpha: [0.2, 0.5, 0.9, 0.99]
