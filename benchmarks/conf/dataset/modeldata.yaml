# @package _global_
dataset: {name: modeldata, _target_: extra_datasets.load_modeldata, table: credit}
graph: {covariance: diagonal}
