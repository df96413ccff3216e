# The wider search on the 16 speakers of the bundled TIMIT sample.
extends: wider_search
datasets:
  Mini LibriSpeech: null
  TIMIT sample: dataset=timit dataset.sample_only=true fraction=0.005,0.05
methods:
  Self-trained: null
  Whisper: null
