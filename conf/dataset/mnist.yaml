# @package _global_
dataset:
  name: mnist
  _target_: measureprop.datasets.mnist.Mnist
  root: null # else MNIST_ROOT, else fetched from OpenML
  n_samples: null # the first so many of the 70,000
graph:
  metric: cosine
