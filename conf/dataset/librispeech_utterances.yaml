# @package _global_
defaults:
  - override /features: plp
dataset:
  name: librispeech_utterances
  _target_: measureprop.datasets.librispeech.LibriSpeechUtterances
  root: null # else LIBRISPEECH_ROOT, else downloaded once
  url: https://www.openslr.org/resources/31/train-clean-5.tar.gz
  labelled_minutes: 75 # as on Switchboard; the other alignments go unused
  holdout: 0.2 # of the labelled utterances; half as many again are the dev set
  unlabeled_fraction: 1.0
fraction: 1.0
