# @package _global_
dataset:
  name: mnist
  _target_: measureprop.datasets.mnist.Mnist
  # The folder of the IDX files. By default `MNIST_ROOT`, and without it they are downloaded from OpenML.
  root: null
  # The number of images to use. By default all 70,000.
  n_samples: null
graph:
  metric: cosine
