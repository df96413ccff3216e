# @package _global_
method:
  name: bnsm
  _target_: measureprop.BNSM
  max_samples: 12000
  sigma: null
  sigma_factor: 0.35
  gamma: null
  deformation: 1e6
  laplacian: unnormalized # or normalized
  laplacian_power: 1
  loss: hinge # or squared
  C: 100.0
  ridge: 1e-3
  class_weight: null # balanced, or by class as in '{rare:5}'
  class_proportions: null # each class's known share of the rows, as in '{a:0.9,b:0.1}'
  random_state: ${seed}
graph:
  n_neighbors: 6
  bandwidth: mean
paper_grid: # the thesis gives no values
  sigma_factor: [0.2, 0.35, 0.7, 1.4]
  deformation: [1e2, 1e4, 1e6]
