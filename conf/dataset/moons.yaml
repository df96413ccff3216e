# @package _global_
dataset:
  name: moons
  _target_: measureprop.datasets.small.Moons
  # The number of points.
  n_samples: 500
  # The standard deviation of their noise.
  noise: 0.05
