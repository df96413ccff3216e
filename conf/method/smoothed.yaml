# @package _global_
method:
  name: smoothed
  _target_: measureprop.SmoothedFeatures
  n_steps: 10
  restart: 0.1
  concatenate: false
  C: 10.0
  class_weight: null # balanced, or by class as in '{rare:5}'
  class_proportions: null # each class's known share of the rows, as in '{a:0.9,b:0.1}'
  random_state: ${seed}
graph:
  metric: cosine
paper_grid: # ours: neither paper has this method
  n_steps: [2, 10]
  C: [1.0, 10.0, 100.0]
