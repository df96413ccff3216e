# @package _global_
dataset: {name: modeldata, _target_: table_sets.load_modeldata, table: credit}
graph: {covariance: diagonal}
