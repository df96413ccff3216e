# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: mp
  _target_: measureprop.MeasurePropagation
  mu: 0.01
  nu: 0.0001
  alpha: 1.0
  prior: null
  momentum: true
  schedule: blocked
  class_weight: null
  class_proportions: null
  induction_neighbors: 50
  tol: 1.0e-05
  mean_tol: 0.0
  max_iter: 1000
  dtype: float32
  random_state: ${seed}
paper_grid:
  mu: [1.0e-08, 0.0001, 0.01, 0.1]
  nu: ${corpus_nu_grid}
corpus_nu_grid: [0.1, 0.01, 0.0001, 1.0e-06, 1.0e-08]
