title: Weakening the edges that only one end lists, on speech
description: >
  Measure propagation with 5% of the frames labelled, scored on the dev speakers with the phones folded to 39. Each factor
  has three values of nu. Without `TIMIT_ROOT` the data is the sample, which is not the corpus.
datasets:
  TIMIT: dataset=timit fraction=0.05
methods:
  MP, 1: method=mp graph.one_sided=1.0 method.nu=0.0001,0.0003,0.001
  MP, 0.2: method=mp graph.one_sided=0.2 method.nu=0.0001,0.0003,0.001
seeds: 3
reference: MP, 1
metric: dev_accuracy
