method: {}
graph: {}
folds: 3
