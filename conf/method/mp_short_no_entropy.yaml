# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: mp_short_no_entropy
  _target_: measureprop.MeasurePropagation
  mu: 0.01
  nu: 0.0
  alpha: 1.0
  prior: null
  momentum: false
  schedule: blocked
  class_weight: null
  class_proportions: null
  induction_neighbors: 50
  tol: 0.0
  mean_tol: 0.0
  max_iter: 20
  dtype: float32
  random_state: ${seed}
paper_grid:
  mu: [1.0e-08, 0.0001, 0.01, 0.1]
  nu: [0.0]
corpus_nu_grid: [0.1, 0.01, 0.0001, 1.0e-06, 1.0e-08]
