title: Accuracy against unlabelled speech added (2009, Figure 2b)
description: |
  The paper's protocol: PLP features, on the same kind of graph as in Figure 2a. A fifth of the labelled
  utterances are the test set of every draw, and each draw splits the others anew into training and
  dev. All are in the graph, to which nested shares of the other speech are added. Settings are
  searched by a hill climb on the first draw's dev part, afresh for each share.
  Switchboard has 75 labelled minutes, and 256 times as much to add; Mini LibriSpeech adds 3 times as
  much to 75 minutes, or 31 times to 10. Self-training is in neither paper. It runs with none
  and with all of the added speech, untuned, with our own speech defaults: MFCCs normalised by speaker, on a cosine graph. Its
  rounds grow with the data, so its gain includes that of training for longer.

  The published curves are on Switchboard, with up to 120 million nodes, from Subramanya and Bilmes
  (JMLR, 2011), Figure 10.
datasets:
  Mini LibriSpeech, 10 minutes labelled: >-
    dataset=librispeech_utterances dataset.labelled_minutes=10
    dataset.test_seed=0 dataset.unlabeled_fraction=0,0.25,1
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
  Mini LibriSpeech, 75 minutes labelled: >-
    dataset=librispeech_utterances dataset.labelled_minutes=75
    dataset.test_seed=0 dataset.unlabeled_fraction=0,0.25,1
    ~tuned features.normalize=none graph.metric=euclidean graph.bandwidth=rms
methods:
  MP: method=mp tune=climb_mp
  SQ-Loss: method=sq_loss tune=climb_sq_loss
  Self-trained: >-
    method=self_trained dataset.unlabeled_fraction=0,1
    features=mfcc features.normalize=speaker graph.metric=cosine graph.bandwidth=local
seeds: 3
tune_once: true
reference: MP
x: dataset.unlabeled_fraction
published: published/figure_2b.csv
