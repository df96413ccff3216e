# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: bnsm
  _target_: measureprop.BNSM
  max_samples: 12000
  sigma: null
  sigma_factor: null
  gamma: null
  deformation: 1000000.0
  laplacian: unnormalized
  laplacian_power: 1
  loss: hinge
  C: 100.0
  ridge: 0.001
  class_weight: null
  class_proportions: null
  random_state: ${seed}
graph:
  n_neighbors: 6
  bandwidth: mean
  one_sided: 1.0
paper_grid:
  sigma_factor: [0.2, 0.35, 0.7, 1.4]
  deformation: [100.0, 10000.0, 1000000.0]
