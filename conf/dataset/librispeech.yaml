# @package _global_
defaults:
  - override /features: mfcc
dataset:
  name: librispeech
  _target_: measureprop.datasets.librispeech.LibriSpeech
  # The unpacked corpus. By default `LIBRISPEECH_ROOT`, and without it the corpus is downloaded once.
  root: null
  # The address that the corpus is downloaded from.
  url: https://www.openslr.org/resources/31/train-clean-5.tar.gz
  # Whether the graph also holds the speech that has no alignment.
  include_unaligned: true
graph:
  one_sided: 1.0
