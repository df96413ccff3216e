# @package _global_
dataset:
  name: chapelle
  _target_: measureprop.datasets.chapelle.Chapelle
  subset: usps # digit1, coil2, bci, g241c, coil, g241n, secstr or text
  n_labels: 100
  split: null # null: the seed
fraction: 1.0
