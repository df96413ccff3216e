# @package _global_
# A perceptron as it was usually trained in 2009: sigmoid units, and plain stochastic gradients.
method:
  name: classic_mlp
  _target_: sklearn.pipeline.make_pipeline
  supervised: true
  _args_:
    - _target_: sklearn.preprocessing.StandardScaler
    - _target_: sklearn.neural_network.MLPClassifier
      hidden_layer_sizes: 512
      activation: logistic
      solver: sgd
      momentum: 0
      learning_rate_init: 0.01
      max_iter: 10
