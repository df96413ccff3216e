# @package _global_
dataset:
  name: chapelle
  _target_: measureprop.datasets.chapelle.Chapelle
  # One of `digit1`, `usps`, `coil2`, `bci`, `g241c`, `coil`, `g241n`, `secstr` and `text`.
  subset: usps
  # The number of labels in the official splits.
  n_labels: 100
  # The number of the official split. By default the seed.
  split: null
fraction: 1.0
