# @package _global_
# Chosen on the TIMIT sample's dev speakers.
method:
  l2: 0.5
  standardize: false
