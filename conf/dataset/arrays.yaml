# @package _global_
defaults:
  - override /method: auto
dataset:
  name: arrays
  _target_: measureprop.datasets.arrays.UserArrays
  # A .npy file of rows x features, or a sparse matrix from `scipy.sparse.save_npz`. A .npy file is memory-mapped, so it may be larger than memory.
  path: null
  # A .npy file with a label for each row.
  labels: null
  # Your own graph: a .npy file of pairs of row numbers and any weights, a sparse adjacency matrix, or a table as for `dataset=table`.
  edges: null
  # What marks an unlabelled row, besides NaN and empty text.
  unlabeled: -1
  # A .npy file with a group for each row, such as a patient's number. Rows of one group are held out together.
  groups: null
  # The share of the labels that the model is scored on, before it is fitted on all of them. `auto` is a fifth or, with up to 1,000 labels, each of five folds in turn.
  holdout: auto
  # Adds `probabilities`, with a column for each of `classes`, to predictions.npz.
  probabilities: false
fraction: 1.0
