title: Phones without transcripts
description: >
  The segments that a run would export, on the same test utterances for every seed. `study.metric=segment_error_rate` shows
  the phone error rate with pauses counted as phones. `dataset.root=` names the corpus, and `python -m benchmarks phones` writes librispeech-mini for it.
  Its alignments are forced alignments, not human labels. Settings were chosen on its dev utterances of seed 0.
overrides: dataset=speech dataset.test_seed=0 dataset.transcripts=none calibrate=null
datasets:
  All labels: fraction=1.0
  Few utterances: draw=utterances fraction=0.087 # 10 of librispeech-mini's 115
methods:
  MP: method=mp
  Self-trained: method=self_trained
  Its classifier alone: method=self_trained method.n_rounds=0 method.graph_weight=0 method.adapt=false
seeds: 3
reference: Self-trained
metric: decoded_accuracy
