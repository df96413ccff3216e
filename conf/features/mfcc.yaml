# @package _global_
features:
  name: mfcc
  _target_: measureprop.features.recipes.Mfcc
  sample_rate: ${oc.select:corpus_sample_rate,16000}
  deltas: 1
  normalize: speaker # utterance or none
  n_components: null
  context: 3 # frames on each side
graph:
  covariance: diagonal
  metric: cosine
