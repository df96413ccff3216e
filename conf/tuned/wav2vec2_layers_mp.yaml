# @package _global_
# As for one layer.
method:
  nu: 0.01
