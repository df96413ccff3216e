title: Phones without transcripts
description: >
  The score is the frame accuracy after decoding, on the same test utterances for every seed. `study.metric=segment_error_rate`
  gives the phone error rate with pauses counted as phones. `dataset.root` names the corpus, and `python -m benchmarks phones`
  creates librispeech-mini and uses that. The labels of librispeech-mini are forced alignments, not human labels, and the settings
  of `self_trained` were chosen on its dev utterances of seed 0.
overrides: dataset=speech dataset.test_seed=0 dataset.transcripts=none calibrate=null
datasets:
  All labels: fraction=1.0
  Few utterances: draw=utterances fraction=0.087 # 10 of librispeech-mini's 115 training utterances
methods:
  MP: method=mp
  Self-trained: method=self_trained
  Perceptron alone: method=self_trained method.n_rounds=0 method.graph_weight=0 method.adapt=false
seeds: 3
reference: Self-trained
metric: decoded_accuracy
