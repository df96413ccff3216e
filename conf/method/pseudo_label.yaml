# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: pseudo_label
  _target_: measureprop.estimators.PseudoLabel
  threshold: 0.75
  n_rounds: 10
  C: 1.0
  standardize: true
  max_iter: 1000
  random_state: ${seed}
paper_grid:
  C: [0.1, 1.0, 10.0]
  threshold: [0.5, 0.75, 0.95]
