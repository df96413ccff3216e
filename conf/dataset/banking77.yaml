# @package _global_
defaults:
  - override /method: auto
dataset:
  name: banking77
  _target_: measureprop.datasets.banking77.Banking77
  text_model: null
fraction: 0.1
graph:
  covariance: diagonal
