# The first two comparisons of `causes`, on the 16 speakers of the bundled TIMIT sample.
extends: causes
datasets:
  Mini LibriSpeech, 30 minutes: null
  TIMIT sample: >-
    dataset=timit dataset.sample_only=true fraction=0.01
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
methods:
  MP, 40 hops: null
  SQ-Loss, 40 hops: null
  MP, a tenfold bandwidth: null
  SQ-Loss, a tenfold bandwidth: null
  MP, half the bandwidth: null
  SQ-Loss, half the bandwidth: null
  MP, full covariance: null
  SQ-Loss, full covariance: null
  MP, full covariance and no bandwidth, as printed: null
  SQ-Loss, full covariance and no bandwidth, as printed: null
