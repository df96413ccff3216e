# @package _global_
method:
  name: bnsm
  _target_: measureprop.BNSM
  max_samples: 12000
  # The kernel's width. By default `sigma_factor` times the root of the summed variances.
  sigma: null
  # See `sigma`.
  sigma_factor: 0.35
  # The weight of the graph penalty M. By default `deformation / trace(M K)`, and 0 gives a supervised machine.
  gamma: null
  # See `gamma`.
  deformation: 1e6
  # `unnormalized` or `normalized`.
  laplacian: unnormalized
  # The penalty is this power of the Laplacian.
  laplacian_power: 1
  loss: hinge # or squared
  # The inverse regularisation of the hinge loss.
  C: 100.0
  # The regularisation of the squared loss.
  ridge: 1e-3
  class_weight: null # balanced, or by class as in '{rare:5}'
  class_proportions: null # each class's known share of the rows, as in '{a:0.9,b:0.1}'
  random_state: ${seed}
graph:
  n_neighbors: 6
  bandwidth: mean
  one_sided: 1.0
paper_grid: # the thesis gives no values
  sigma_factor: [0.2, 0.35, 0.7, 1.4]
  deformation: [1e2, 1e4, 1e6]
