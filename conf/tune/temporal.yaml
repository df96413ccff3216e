# Keep edges between consecutive frames only if dev accuracy says so.
method: {}
graph:
  temporal_weight: [0.0, 0.3, 1.0, 3.0]
folds: 3
