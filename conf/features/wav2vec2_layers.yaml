# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
features:
  name: wav2vec2_layers
  _target_: measureprop.features.wav2vec2.Wav2Vec2
  sample_rate: 16000
  deltas: 0
  normalize: speaker
  n_components: 256
  context: 0
  model: facebook/wav2vec2-base-960h
  revision: null
  layer: [1, 2, 3, 4, 5, 6, 7, 8]
  chunk_seconds: 15.0
  full_window: false
graph:
  metric: cosine
  covariance: none
  bandwidth: rms
