# @package _global_
method:
  name: poisson
  _target_: measureprop.PoissonLearning
  balance_classes: false
  induction_neighbors: 50
  tol: 1e-5
  max_iter: 1000
  dtype: float32
  random_state: ${seed}
paper_grid:
  balance_classes: [false, true]
