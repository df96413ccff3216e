title: "Beyond the papers: accuracy against the number of labels"
description: |
  Every method has the same five label draws, and the settings that the command gives it for that data
  set, except that one-sided edges keep their full weight, as in the paper. Settings were chosen on
  TIMIT's dev speakers, and for MNIST on other draws. BNSM can't take these sizes. wav2vec2-base-960h
  was trained on 960 hours of transcribed speech, so its rows rest on far more supervision than the
  labels counted here.
datasets:
  TIMIT sample, MFCC: dataset=timit dataset.sample_only=true fraction=0.005,0.05
  TIMIT sample, PLP: dataset=timit dataset.sample_only=true features=plp fraction=0.005,0.05
  TIMIT sample, wav2vec2: dataset=timit dataset.sample_only=true features=wav2vec2 fraction=0.005,0.05
methods:
  MP: method=mp
  SQ-Loss: method=sq_loss
  Poisson: method=poisson
  MP with MLP prior: method=mp_prior
  MLP: method=mlp
  S3PCM: method=s3pcm
seeds: 5
reference: MP
