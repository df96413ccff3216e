# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
features:
  name: plp
  _target_: measureprop.features.recipes.Plp
  sample_rate: ${oc.select:corpus_sample_rate,16000}
  deltas: 2
  normalize: speaker
  n_components: null
  context: 3
graph:
  metric: cosine
  covariance: diagonal
