# @package _global_
defaults:
  - override /method: auto
dataset:
  name: arrays
  _target_: measureprop.datasets.arrays.UserArrays
  # A .npy file of rows x features. It is mapped, so it may exceed memory. Or a sparse matrix from `scipy.sparse.save_npz`.
  path: null
  # A .npy file with a label for each row.
  labels: null
  # Your own graph: a .npy file of pairs of row numbers and any weights, a sparse adjacency matrix, or a table as for `dataset=table`.
  edges: null
  # What marks an unlabelled row, besides NaN and empty text.
  unlabeled: -1
  # The share of the labels that the model is scored on, before it is fitted on all of them.
  holdout: 0.2
fraction: 1.0
