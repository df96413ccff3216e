# @package _global_
defaults:
  - override /features: plp
dataset:
  name: librispeech_utterances
  _target_: measureprop.datasets.librispeech.LibriSpeechUtterances
  # The unpacked corpus. By default `LIBRISPEECH_ROOT`, and failing that it is downloaded once.
  root: null
  # Where it is downloaded from.
  url: https://www.openslr.org/resources/31/train-clean-5.tar.gz
  # So many minutes of utterances keep their alignments. Switchboard has 75.
  labelled_minutes: 75
  holdout: 0.2 # of the labelled utterances; half as many again are the dev set
  test_seed: null
  unlabeled_fraction: 1.0
fraction: 1.0
graph:
  one_sided: 1.0
