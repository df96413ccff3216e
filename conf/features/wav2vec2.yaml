# @package _global_
features:
  name: wav2vec2
  _target_: measureprop.features.wav2vec2.Wav2Vec2
  model: facebook/wav2vec2-base-960h # a Hugging Face name or a folder
  revision: null # a branch, tag or commit; null: the one already downloaded, or else the latest
  layer: 4 # or several: [2,4,6]
  chunk_seconds: 15.0
  sample_rate: 16000
  deltas: 0
  normalize: speaker # utterance or none
  n_components: 96
  context: 0
graph:
  metric: cosine
  covariance: none # principal components are weighted by their variance
  bandwidth: rms
