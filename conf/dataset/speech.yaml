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
  label_map: {"h#": sil}
  caveat: "" # printed with every result
  holdout: 0.2 # of the labelled utterances; half as many again are the dev set
  unlabeled_fraction: 1.0
  skip_unreadable: false
  min_duration: 0.03 # seconds
  posteriors: npy # ark or none
fraction: 1.0
