# The wider search on the paper's corpus (LDC93S1), which TIMIT_ROOT must name.
extends: wider_search
datasets:
  Mini LibriSpeech: null
  TIMIT: dataset=timit dataset.root=${oc.env:TIMIT_ROOT} fraction=0.005,0.01,0.05,0.1,0.25,0.3
