# @package _global_
tune:
  method: ${paper_grid}
  graph: {}
  folds: 3 # used where there is no dev set
graph:
  one_sided: 1.0
