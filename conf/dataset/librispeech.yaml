# @package _global_
defaults:
  - override /features: mfcc
dataset:
  name: librispeech
  _target_: measureprop.datasets.librispeech.LibriSpeech
  root: null # else LIBRISPEECH_ROOT, else downloaded once
  url: https://www.openslr.org/resources/31/train-clean-5.tar.gz
