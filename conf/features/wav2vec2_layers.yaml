# @package _global_
defaults: [wav2vec2, _self_]
features:
  name: wav2vec2_layers
  layer: [1, 2, 3, 4, 5, 6, 7, 8]
  n_components: 256
