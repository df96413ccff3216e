# @package _global_
paper_grid:
  nu: [0.1, 0.01, 1e-4, 1e-8]
