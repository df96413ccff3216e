# @package _global_
dataset:
  name: mnist
  _target_: measureprop.datasets.mnist.Mnist
  # The folder of the IDX files. By default `MNIST_ROOT`, and failing that they come from OpenML.
  root: null
  # Use only so many of the 70,000 images.
  n_samples: null
graph:
  metric: cosine
