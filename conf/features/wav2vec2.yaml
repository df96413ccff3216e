# @package _global_
features:
  name: wav2vec2
  _target_: measureprop.features.wav2vec2.Wav2Vec2
  # A Hugging Face name, or a folder.
  model: facebook/wav2vec2-base-960h
  # A branch, tag or commit, which a saved model keeps to. By default the one already downloaded, or else the latest.
  revision: null
  # A layer, or a list of them. Eight layers cache 4.4 GB for an hour of speech.
  layer: 4
  # Long recordings are encoded so many seconds at a time.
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
