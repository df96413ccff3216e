# @package _global_
# Chosen on the first 10,000 images, with label draws that no result uses.
method:
  sigma_factor: 0.7
