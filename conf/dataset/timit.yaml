# @package _global_
defaults:
  - override /features: mfcc
dataset:
  name: timit
  _target_: measureprop.datasets.timit.Timit
  root: null # else TIMIT_ROOT, else the bundled sample
  include_sa: false
  label_rate: null # 16000 if the audio was resampled, but its .phn files weren't
