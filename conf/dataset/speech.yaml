# @package _global_
defaults:
  - override /features: mfcc
dataset:
  name: speech
  _target_: measureprop.datasets.speech.Speech
  root: null
  channel: null # 0, 1, ... or mix, for files with several
  tier: null # of a TextGrid; null: the one named like "phones"
  speakers: folder # or file
  label_map: {"h#": sil} # more as {old:new,old:new}, or a file
  caveat: "" # printed with every result
  empty_label: null # such as sil: the class of empty intervals; null leaves them unlabelled
  label_rate: null # steps a second of alignments in whole numbers; null: samples, or HTK's 100 ns
  encoding: null # of the label files; null: UTF-8, UTF-16 or Windows-1252
  holdout: 0.2 # of the labelled utterances; half as many again are the dev set
  unlabeled_fraction: 1.0
  skip_unreadable: false
  min_duration: 0.03 # seconds
  posteriors: npy # ark or none
fraction: 1.0
