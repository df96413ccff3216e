# Figure 2b on the paper's corpus (LDC97S62, with STP labels), which SWITCHBOARD_ROOT must name.
extends: figure_2b
datasets:
  Mini LibriSpeech, 10 minutes labelled: null
  Mini LibriSpeech, 75 minutes labelled: null
  Switchboard: >-
    dataset=switchboard dataset.root=${oc.env:SWITCHBOARD_ROOT}
    dataset.stp_root='${oc.env:STP_ROOT,null}' dataset.segments='${oc.env:STP_SEGMENTS,null}'
    dataset.test_seed=0 dataset.unlabeled_fraction=0,0.02,0.05,0.1,0.25,0.4,0.6,1
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
seeds: 10
