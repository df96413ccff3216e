# @package _global_
method:
  name: mbo
  _target_: measureprop.PoissonMBO
  class_proportions: null # each class's share of the rows, as in '{a:0.9,b:0.1}'; null: about its share of the labels
  n_starts: 8
  # How often each start diffuses the classes and assigns them anew.
  n_rounds: 20
  # The steps of diffusion in a round.
  n_steps: 8
  induction_neighbors: 50
  tol: 1e-5
  max_iter: 1000
  dtype: float32
  random_state: ${seed}
paper_grid: # ours: neither paper has this method
  n_steps: [4, 8, 16]
