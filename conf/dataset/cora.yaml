# @package _global_
defaults:
  - override /method: auto
dataset:
  name: cora
  _target_: measureprop.datasets.cora.Cora
fraction: 1.0
