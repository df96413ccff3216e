# @package _global_
defaults:
  - override /features: plp
dataset:
  name: switchboard
  _target_: measureprop.datasets.switchboard.Switchboard
  root: null
  stp_root: null # null: under root
  segments: null # a table of segment, conversation, side, start, end
  diacritics: "_.*$" # a pattern to strip from labels
  unknown_labels: drop # or keep
  empty_label: null # the class of quiet blanks; null: sil, unless the corpus has a label for pauses
  label_rate: null # steps a second of alignments in whole numbers; null: samples, or HTK's 100 ns
  encoding: null # of the label files; null: UTF-8, UTF-16 or Windows-1252
  holdout: 0.2 # of the labelled utterances; half as many again are the dev set
  unlabeled_fraction: 1.0
  skip_unreadable: false
  min_duration: 0.03 # seconds
  posteriors: npy # ark or none
fraction: 1.0
corpus_sample_rate: 8000
corpus_nu_grid: [0.1, 0.01, 1e-4, 1e-8]
