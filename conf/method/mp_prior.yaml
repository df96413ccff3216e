# @package _global_
defaults: [mp, _self_]
method:
  name: mp_prior
  nu: 2e-3
  prior:
    _target_: measureprop.estimators.SupervisedMLP # or any classifier with predict_proba
paper_grid:
  mu: [0.01]
  nu: [0.03, 0.01, 3e-3, 1e-3, 1e-4]
