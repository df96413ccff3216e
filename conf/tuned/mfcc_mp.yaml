# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  nu: 0.001
  mean_tol: auto
