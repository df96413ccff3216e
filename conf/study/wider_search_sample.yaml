# The wider search on the 16 speakers of the bundled TIMIT sample.
# With TIMIT_ROOT set, dataset=timit reads that corpus instead, and the table's notes say so.
extends: wider_search
datasets:
  Mini LibriSpeech: null
  TIMIT sample: dataset=timit fraction=0.005,0.05
methods:
  Self-trained: null
