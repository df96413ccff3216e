# The same climb with values of mu that suit SQ-Loss, which has one peak.
defaults:
  - climb_mp
  - _self_
method:
  mu: [1.0e-8, 0.0001, 0.01, 0.1, 1, 10, 100, 1000, 10000]
start: {mu: 0.1}
restarts: []
