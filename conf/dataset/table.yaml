# @package _global_
defaults:
  - override /method: auto
dataset:
  name: table
  _target_: measureprop.tables.Table
  path: null
  label_column: null
  id_columns: null # null: those named like an id or a row number
  categorical_columns: null # besides those of text: numbers that are codes
  sheet: null
  decimal: auto # point or comma
  encoding: null # such as cp1251; null: UTF-8, UTF-16 or Windows-1252
  date_order: auto # dmy or mdy, for dates such as 01/02/2024
  unlabeled: null # a marker or a list of them, besides the empty cell; null: a usual one, such as NA
  edges: null # a table of source, target and optionally weight
  edge_weight: null # the column of the weights, or none; null: the one named like a weight
  holdout: 0.2
fraction: 1.0
graph:
  covariance: diagonal
