# @package _global_
defaults:
  - override /method: auto
dataset:
  name: table
  _target_: measureprop.tables.Table
  # A CSV, TSV, JSON lines, xlsx, Parquet or npz file.
  path: null
  label_column: null
  id_columns: null # null: those named like an id or a row number
  categorical_columns: null # columns of numbers that are really codes; may include the label column
  text_columns: null
  text_model: null # a sentence encoder; null: TF-IDF
  split_column: null # train, dev (or validation) or test
  group_column: null # rows that share a value here, such as a patient's id, are held out together
  # The sheet of a workbook, if several have the label column.
  sheet: null
  # `point` or `comma`. It is needed only if the whole table reads both ways, as `1,234` and `1.200` can.
  decimal: auto
  # The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252, such as `cp1251`.
  encoding: null
  # `dmy` or `mdy`. It is needed only if all of a column's dates read both ways.
  date_order: auto
  # What marks an unlabelled row besides an empty cell, such as `-1` or `[NA,unknown]`. By default a usual marker. With nothing after the `=`, there is none.
  unlabeled: null
  edges: null # a table of source, target and optionally weight, or pairs of nodes without a header
  edge_weight: null # the column of the weights, or none; null: the one named like a weight
  holdout: auto
  # Adds a column `probability_<class>` for each class to predictions.csv.
  probabilities: false
fraction: 1.0
graph:
  covariance: diagonal
