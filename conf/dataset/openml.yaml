# @package _global_
defaults:
  - override /method: auto
dataset:
  name: openml
  _target_: measureprop.datasets.openml.OpenML
  # The number or the name of a data set of OpenML, such as `31` or `credit-g`.
  id: null
  # The version of a data set that is given by name. By default the oldest that is still active.
  version: null
  # The column of the classes. By default the one that OpenML names.
  target: null
graph:
  covariance: diagonal
