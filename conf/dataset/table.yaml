# @package _global_
defaults:
  - override /method: auto
dataset:
  name: table
  _target_: measureprop.tables.Table
  # A CSV, TSV, JSON lines, xlsx, Parquet or npz file.
  path: null
  label_column: null
  id_columns: null
  categorical_columns: null
  text_columns: null
  text_model: null
  split_column: null
  group_column: null
  # The sheet of a workbook, if several have the label column.
  sheet: null
  # `point` or `comma`. It is needed only if all of the table's numbers are ambiguous, like `1,234` and `1.200`.
  decimal: auto
  # The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252, such as `cp1251`.
  encoding: null
  # `dmy` or `mdy`. It is needed only if all of a column's dates are ambiguous.
  date_order: auto
  # What marks an unlabelled row besides an empty cell, such as `-1` or `[NA,unknown]`. By default a common marker is detected. `dataset.unlabeled=` means that there is none.
  unlabeled: null
  edges: null
  edge_weight: null
  holdout: auto
  # Adds a column `probability_<class>` for each class to predictions.csv.
  probabilities: false
fraction: 1.0
graph:
  covariance: diagonal
