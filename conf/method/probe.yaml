# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: probe
  _target_: measureprop.ProbePropagation
  probe_weight: 0.15
  graph_weight: 0.5
  mu: 0.01
  nu: 0.001
  random_state: ${seed}
graph:
  metric: cosine
  covariance: none
  bandwidth: rms
  discriminant_axes: 48
paper_grid:
  probe_weight: [0.1, 0.15, 0.2]
  graph_weight: [0.25, 0.5]
