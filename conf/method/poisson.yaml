# @package _global_
method:
  name: poisson
  _target_: measureprop.PoissonLearning
  class_weight: null # balanced, or by class as in '{rare:5}'
  class_proportions: null # each class's known share of the rows, as in '{a:0.9,b:0.1}'
  induction_neighbors: 50
  tol: 1e-5
  max_iter: 1000
  dtype: float32
  random_state: ${seed}
paper_grid:
  class_proportions: [null, labels]
