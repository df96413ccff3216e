# Lists of values to try for the method's keys. `tune=paper` has the method's usual grid.
method: {}
# The same for the graph's keys. `tune=temporal` tries edges between frames.
graph: {}
# The number of cross-validation folds, if the data has no dev rows.
folds: 3
# A list of cells to try in place of `method`, as in `[{mu:0.1,nu:0.1},{mu:0.01,nu:0.001}]`.
cells: []
# A cell from which a hill climb searches the lists in `method`, in place of trying every cell.
start: {}
# Changes to the climb's best cell, from each of which it climbs again.
restarts: []
