# @package _global_
dataset:
  name: table
  _target_: measureprop.datasets.table.UserTable
  path: null
  label_column: null
  id_columns: null # null: those named like an id or a row number
  categorical_columns: null # besides those of text: numbers that are codes
  sheet: null
  decimal: auto # point or comma
  encoding: null # such as cp1251; null: UTF-8, UTF-16 or Windows-1252
  unlabeled: null # a marker besides the empty cell
  edges: null # a table of source, target and optionally weight
  holdout: 0.2
fraction: 1.0
graph:
  covariance: diagonal
