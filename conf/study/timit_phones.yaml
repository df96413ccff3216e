title: Phones of the TIMIT sample, by features
description: >
  The segments that `method=self_trained` would export for the test speakers. Without `TIMIT_ROOT` the data is the sample, which is
  not the corpus. Labels are drawn as scattered frames, which flatters every method. wav2vec2 needs the `speech` extra.
  `study.metric=segment_error_rate` shows the phone error rate with pauses counted as phones, and `calibration_error` the error of the confidences.
overrides: method=self_trained calibrate=null
datasets:
  TIMIT: dataset=timit fraction=0.005,0.05
methods:
  MFCC: features=mfcc fraction=0.05
  wav2vec2 layers: features=wav2vec2_layers
seeds: 3
metric: decoded_accuracy
