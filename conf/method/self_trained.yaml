# @package _global_
method:
  name: self_trained
  _target_: measureprop.SelfTrained
  hidden_units: 256
  noise: 0.7
  standardize: true
  n_epochs: 30
  # The most steps of training on the labels.
  n_steps: 5000
  # The most steps in each round of self-training. By default 1,000, or one for every 1,000 rows if that is more.
  round_steps: null
  n_rounds: 4
  graph_weight: 1.2
  window: [-8, -6, -4, -2, -1, 0, 1, 2, 4, 6, 8] # the frames that the perceptron sees
  frame_weight: 0.5
  adapt: true
  mu: 0.01
  nu: 1e-3
  random_state: ${seed}
paper_grid: # ours: neither paper has this method
  noise: [0.6, 1.0]
  graph_weight: [0.6, 1.2]
