# @package _global_
defaults:
  - override /features: mfcc
dataset:
  name: timit
  _target_: measureprop.datasets.timit.Timit
  # The corpus. By default `TIMIT_ROOT`, and without it the bundled sample.
  root: null
  # Whether to use the two SA sentences that every speaker reads.
  include_sa: false
  # Set 16000 if the audio was resampled, but its .phn files weren't.
  label_rate: null
  # Whether to read only the 16 speakers of the sample, even from the whole corpus.
  sample_only: false
graph:
  one_sided: 1.0
