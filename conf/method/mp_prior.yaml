# @package _global_
defaults: [mp, _self_]
method:
  name: mp_prior
  mu: 0.01
  nu: 0.01
  prior:
    _target_: measureprop.estimators.SupervisedMLP # or any classifier with predict_proba
paper_grid:
  mu: [0.01, 0.1]
  nu: [0.3, 0.1, 0.03, 0.01, 1e-3]
