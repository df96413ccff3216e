# @package _global_
defaults:
  - override /features: plp
dataset:
  name: librispeech_utterances
  _target_: measureprop.datasets.librispeech.LibriSpeechUtterances
  # The unpacked corpus. By default `LIBRISPEECH_ROOT`, and without it the corpus is downloaded once.
  root: null
  # The address that the corpus is downloaded from.
  url: https://www.openslr.org/resources/31/train-clean-5.tar.gz
  # The minutes of speech that keep their alignments. Switchboard has 75.
  labelled_minutes: 75
  holdout: 0.2
  test_seed: null
  unlabeled_fraction: 1.0
fraction: 1.0
graph:
  one_sided: 1.0
