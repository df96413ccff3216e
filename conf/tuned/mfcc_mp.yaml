# @package _global_
# Chosen on the TIMIT sample's dev speakers.
method:
  nu: 1e-3
