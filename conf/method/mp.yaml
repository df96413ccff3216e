# @package _global_
method:
  name: mp
  _target_: measureprop.MeasurePropagation
  mu: 0.01
  nu: 1e-4
  alpha: 1.0
  # A list of class probabilities, or a classifier that gives each row its own. By default uniform.
  prior: null
  momentum: true
  class_weight: null # balanced, or by class as in '{rare:5}'
  class_proportions: null # each class's known share of the rows, as in '{a:0.9,b:0.1}'
  induction_neighbors: 50
  # The solver stops when no node changes by more than this share of its deviation from the prior.
  tol: 1e-5
  # The most iterations.
  max_iter: 1000
  # `float32`, `float64`, or `int16`, which halves the memory and stops at a coarser tolerance.
  dtype: float32
  # Seeds the method's own random choices.
  random_state: ${seed}
paper_grid:
  mu: [1e-8, 1e-4, 0.01, 0.1]
  nu: ${corpus_nu_grid}
corpus_nu_grid: [0.1, 0.01, 1e-4, 1e-6, 1e-8] # falling, which suits warm starts; a data set may have its own
