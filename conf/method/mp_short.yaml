# @package _global_
# The plain iteration, stopped at the least count of the authors' program. Stopping early keeps
# labels from reaching far, as the entropy term does.
defaults: [mp, _self_]
method:
  name: mp_short
  momentum: false
  tol: 0.0
  max_iter: 20
