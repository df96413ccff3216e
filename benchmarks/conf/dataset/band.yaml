# @package _global_
dataset:
  name: band
  _target_: benchmarks.graphs.band_dataset
  cache_dir: ${results_dir}/cache
  n_nodes: 120000000
  n_classes: 53
graph:
  ordering: none # it is generated in order
