# @package _global_
defaults: [mp, _self_]
method:
  name: mp_smoothed
  nu: auto
  prior:
    _target_: measureprop.SmoothedFeatures
graph:
  metric: cosine
paper_grid: # ours: neither paper has this method
  mu: [0.01]
  nu: [auto, 0.1, 0.01, 1e-3]
