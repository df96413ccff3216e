# @package _global_
dataset:
  name: moons
  _target_: measureprop.datasets.small.Moons
  n_samples: 500
  noise: 0.05
