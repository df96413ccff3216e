# Figure 1 in a few minutes, on the bundled TIMIT sample.
extends: figure_1
overrides: threads=1,2 decoder=min_duration
datasets:
  Mini LibriSpeech: null
  TIMIT sample: >-
    dataset=timit dataset.sample_only=true fraction=0.05
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
