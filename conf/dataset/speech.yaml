# @package _global_
defaults:
  - override /features: mfcc
dataset:
  name: speech
  _target_: measureprop.speech.Corpus
  root: null
  channel: null # 0, 1, ... or mix, for files with several
  tier: null # of a TextGrid; null: the one named like "phones"
  speakers: folder # or file
  label_map: {"h#": sil} # more as {old:new,old:new}, or a file
  accept_exports: false # true: exports without the tier "label source" count as truth
  caveat: "" # printed with every result
  empty_label: null # the class of quiet blanks; null: sil, unless the corpus has a label for pauses
  label_rate: null # steps a second of alignments in whole numbers; null: samples, or HTK's 100 ns
  encoding: null # of the label files; null: UTF-8, UTF-16 or Windows-1252
  holdout: 0.2 # of the labelled utterances; half as many again are the dev set
  unlabeled_fraction: 1.0
  skip_unreadable: false
  min_duration: 0.03 # seconds
  posteriors: npy # ark or none
fraction: 1.0
