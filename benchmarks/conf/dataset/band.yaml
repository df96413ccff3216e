# @package _global_
dataset:
  name: band
  _target_: benchmarks.graphs.BandGraph
  n_nodes: 120000000
  n_classes: 53
graph:
  ordering: none # it is generated in order
