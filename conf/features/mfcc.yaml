# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
features:
  name: mfcc
  _target_: measureprop.features.recipes.Mfcc
  sample_rate: ${oc.select:corpus_sample_rate,16000}
  deltas: 1
  normalize: speaker
  n_components: null
  context: 3
graph:
  metric: cosine
  covariance: diagonal
