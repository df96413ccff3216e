# Figure 1 on the paper's corpus (LDC93S1), which TIMIT_ROOT must name.
extends: figure_1
datasets:
  Mini LibriSpeech: null
  TIMIT: >-
    dataset=timit dataset.root=${oc.env:TIMIT_ROOT} fraction=0.05
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
