# @package _global_
features:
  name: mfcc
  _target_: measureprop.features.recipes.Mfcc
  # Recordings are resampled to it. It is 16000 unless the data set says otherwise.
  sample_rate: ${oc.select:corpus_sample_rate,16000}
  # How many orders of slopes to append.
  deltas: 1
  # Standardise the frames within each `speaker` or `utterance`, or `none`.
  normalize: speaker
  # Keep so many principal components.
  n_components: null
  # Stack so many frames on each side.
  context: 3
graph:
  covariance: diagonal
  metric: cosine
