# @package _global_
defaults: [mp_short, _self_]
method:
  name: mp_short_no_entropy
  nu: 0.0
paper_grid:
  nu: [0.0]
