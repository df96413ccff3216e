# @package _global_
dataset:
  name: digits
  _target_: measureprop.datasets.small.Digits
