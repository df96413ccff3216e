title: What the graph adds to the probe
description: >
  The phone error rate on Whisper's features, without transcripts. Whole utterances are labelled, and the phones are folded
  to 39. The data is the TIMIT sample, which is not the corpus.
datasets:
  TIMIT sample: dataset=timit dataset.sample_only=true features=whisper draw=utterances fraction=0.1,0.45
methods:
  Probe and graph: method=probe
  Probe alone: method=probe_alone
  Graph alone: method=mp
  Graph alone, on principal components: method=mp graph.discriminant_axes=0
seeds: 3
reference: Probe and graph
metric: phone_error_rate
