# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: probe_alone
  _target_: measureprop.ProbePropagation
  probe_weight: 0.2
  graph_weight: 0.0
  mu: 0.01
  nu: 0.001
  random_state: ${seed}
graph:
  metric: cosine
  covariance: none
  bandwidth: rms
  discriminant_axes: 48
paper_grid:
  probe_weight: [0.1, 0.2, 0.3]
