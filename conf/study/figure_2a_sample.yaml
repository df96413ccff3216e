# Figure 2a in a few minutes, on the 16 speakers of the bundled TIMIT sample.
extends: figure_2a
datasets:
  Mini LibriSpeech: null
  TIMIT sample: >-
    dataset=timit dataset.sample_only=true fraction=0.005,0.05
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
