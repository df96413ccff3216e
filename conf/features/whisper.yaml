# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
defaults:
- optional /default_method: probe
features:
  name: whisper
  _target_: measureprop.features.whisper.Whisper
  sample_rate: 16000
  deltas: 0
  normalize: speaker
  n_components: 256
  context: 0
  model: openai/whisper-base
  revision: null
  layers: [2, 3, 4, 5]
  boundary_layers: [1, 2]
graph:
  metric: cosine
  covariance: none
  bandwidth: rms
  discriminant_axes: 48
