# @package _global_
dataset:
  name: table
  _target_: measureprop.datasets.table.UserTable
  path: null
  label_column: null
  id_columns: null # null: those named id or ..._id
  sheet: null
  decimal: auto # point or comma
  unlabeled: null # a marker besides the empty cell
  edges: null # a table of source, target and optionally weight
  holdout: 0.2
fraction: 1.0
graph:
  covariance: diagonal
