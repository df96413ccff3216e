# @package _global_
dataset:
  name: breast_cancer
  _target_: measureprop.datasets.small.BreastCancer
graph:
  covariance: diagonal
