# @package _global_
dataset:
  name: irrelevant_column
  _target_: extra_datasets.load_with_irrelevant_column
  table: iris
  column: null
  seed: ${seed}
graph: {covariance: diagonal}
