# @package _global_
# Chosen on the TIMIT sample's dev speakers.
method:
  nu: 0.01
  prior:
    l2: 0.5
    standardize: false
