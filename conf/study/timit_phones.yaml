title: Phones of the TIMIT sample, by features
description: >
  The score is the frame accuracy of `method=self_trained` after decoding, on the test speakers. Without `TIMIT_ROOT`, the study
  uses the bundled 16-speaker sample. Labelled frames are drawn singly, which gives higher scores than labelling whole utterances.
  wav2vec2 needs the `speech` extra. `study.metric=segment_error_rate` gives the phone error rate with pauses counted as phones,
  and `calibration_error` the error of the confidences.
overrides: method=self_trained calibrate=null
datasets:
  TIMIT: dataset=timit fraction=0.005,0.05
methods:
  MFCC: features=mfcc fraction=0.05
  wav2vec2 layers: features=wav2vec2_layers
seeds: 3
metric: decoded_accuracy
