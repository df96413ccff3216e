# @package _global_
# Chosen on the TIMIT sample's dev speakers.
method:
  prior:
    l2: 2.0
