# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  sigma_factor: 0.7
  loss: squared
  ridge: 1.0
