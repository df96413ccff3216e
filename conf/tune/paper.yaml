method: ${paper_grid}
graph: {}
folds: 3 # used where there is no dev set
