# @package _global_
defaults: [wav2vec2, _self_]
features:
  name: wav2vec2_layers
  layer: [2, 4, 6]
  n_components: 192
