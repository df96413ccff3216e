# Lists of values to try for the method's keys. `tune=paper` has the method's usual grid.
method: {}
# The same for the graph's keys. `tune=temporal` tries edges between frames.
graph: {}
# The number of cross-validation folds, if the data has no dev rows.
folds: 3
