# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: mbo
  _target_: measureprop.PoissonMBO
  class_proportions: null
  n_starts: 8
  n_rounds: 20
  n_steps: 8
  induction_neighbors: 50
  tol: 1.0e-05
  mean_tol: 0.0
  max_iter: 1000
  dtype: float32
  random_state: ${seed}
paper_grid:
  n_steps: [4, 8, 16]
