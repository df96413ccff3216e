# @package _global_
tune:
  method: ${paper_grid}
  graph: {}
  folds: 3
graph:
  one_sided: 1.0
