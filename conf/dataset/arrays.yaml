# @package _global_
defaults:
  - override /method: auto
dataset:
  name: arrays
  _target_: measureprop.datasets.arrays.UserArrays
  path: null # a .npy file of rows x features; it is mapped, so it may exceed memory
  labels: null # a .npy file with a label for each row
  unlabeled: -1 # a marker besides NaN and empty text
  holdout: 0.2
fraction: 1.0
