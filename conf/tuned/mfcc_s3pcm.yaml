# @package _global_
# Chosen on the TIMIT sample's dev speakers.
method:
  sigma_factor: 0.7
  loss: squared
  ridge: 1.0
