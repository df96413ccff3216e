# @package _global_
defaults: [mp, _self_]
method:
  name: mp_no_entropy
  nu: 0.0
paper_grid:
  nu: [0.0]
