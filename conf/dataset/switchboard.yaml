# @package _global_
defaults:
  - override /features: plp
dataset:
  name: switchboard
  _target_: measureprop.datasets.switchboard.Switchboard
  # The folder of the conversations.
  root: null
  # The folder of STP's label files. By default `root`.
  stp_root: null
  # A table of where the labelled segments lie in the conversations.
  segments: null
  # A regular expression that is stripped from the labels.
  diacritics: "_.*$"
  # Whether to `drop` or `keep` labels that are no TIMIT phone.
  unknown_labels: drop
  empty_label: null # the class of quiet blanks; null: sil, unless the corpus has a label for pauses
  label_rate: null # steps a second of alignments in whole numbers; null: samples, or HTK's 100 ns
  encoding: null # of the label files; null: UTF-8, UTF-16 or Windows-1252
  holdout: 0.2 # of the labelled utterances; half as many again are the dev set
  test_seed: null
  unlabeled_fraction: 1.0
  skip_unreadable: false
  min_duration: 0.03 # seconds
  posteriors: npy # ark or none
fraction: 1.0
corpus_sample_rate: 8000
corpus_nu_grid: [0.1, 0.01, 1e-4, 1e-8]
graph:
  one_sided: 1.0
