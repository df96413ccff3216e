# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: poisson
  _target_: measureprop.PoissonLearning
  class_weight: null
  class_proportions: null
  induction_neighbors: 50
  tol: 1.0e-05
  mean_tol: 0.0
  max_iter: 1000
  dtype: float32
  random_state: ${seed}
paper_grid:
  class_proportions: [null, labels]
