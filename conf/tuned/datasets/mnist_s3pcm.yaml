# @package _global_
# The local basis needs no tuning here. For method.basis=gaussian, method.sigma_factor=0.7 is best.
method:
  basis: auto
