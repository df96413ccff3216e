# Figure 2b on your own recordings: measureprop study=figure_2b_speech dataset.root=FOLDER
extends: figure_2b
datasets:
  Mini LibriSpeech, 10 minutes labelled: null
  Mini LibriSpeech, 75 minutes labelled: null
  Own speech: >-
    dataset=speech dataset.transcripts=none features=plp
    dataset.caveat='Not Switchboard, and scored against its own alignments.'
    dataset.test_seed=0 dataset.unlabeled_fraction=0,0.25,1
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
