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
  # Whether to `drop` or `keep` labels that are not TIMIT phones.
  unknown_labels: drop
  empty_label: null
  label_rate: null
  encoding: null
  holdout: 0.2
  test_seed: null
  unlabeled_fraction: 1.0
  skip_unreadable: false
  min_duration: 0.03
  posteriors: npy
  # `full` keeps your tiers and adds confidences and marks. `plain` has only words and then phones for each speaker, with blank pauses, as MFA writes them.
  textgrids: full
fraction: 1.0
corpus_sample_rate: 8000
corpus_nu_grid: [0.1, 0.01, 1e-4, 1e-8]
graph:
  one_sided: 1.0
