# Figure 2a in a few minutes, on the 16 speakers of the bundled TIMIT sample.
# With TIMIT_ROOT set, dataset=timit reads that corpus instead, and the table's notes say so.
extends: figure_2a
datasets:
  Mini LibriSpeech: null
  TIMIT sample: >-
    dataset=timit fraction=0.005,0.05
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
