# @package _global_
method:
  name: s3pcm
  _target_: measureprop.S3PCM
  n_controls: null
  basis: auto # gaussian (the thesis's) or local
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
  one_sided: 1.0
paper_grid: # the thesis gives no values
  basis: [gaussian]
  sigma_factor: [0.2, 0.35, 0.7, 1.4]
  deformation: [1e2, 1e4, 1e6]
