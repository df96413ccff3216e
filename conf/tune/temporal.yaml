# Join consecutive frames by edges only if that raises the dev accuracy.
method: {}
graph:
  temporal_weight: [0.0, 0.3, 1.0, 3.0]
folds: 3
