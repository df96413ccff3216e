# @package _global_
dataset:
  name: irrelevant_column
  _target_: table_sets.load_with_irrelevant_column
  table: iris
  column: null
  seed: ${seed}
graph: {covariance: diagonal}
