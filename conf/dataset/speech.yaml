# @package _global_
defaults:
  - override /features: mfcc
dataset:
  name: speech
  _target_: measureprop.speech.Corpus
  root: null
  # The channel to read from files that have several: `0`, `1`, ... or `mix`. If each speaker has a channel and a tier, name that `tier` too.
  channel: null
  transcripts: words # phones or none
  # The tier of a TextGrid or an ELAN file that holds the text, or a list with each speaker's. With `null`, tiers are told by their names and content.
  transcript_tier: null
  dictionary: null # a file of pronunciations; null: learnt from the labelled recordings
  tier: null # of a TextGrid; null: the one named like "phones"
  # With `folder`, files in folders of one name are normalised as one speaker. With `file`, each is its own.
  speakers: folder
  # Renames labels, besides `h#` to `sil`: `'{sp:sil,ə:ax}'`, a YAML file, or a file with `old new` on each line. An empty name drops a label.
  label_map: {"h#": sil}
  accept_exports: false # true: exports without the tier "label source" count as truth
  caveat: "" # printed with every result
  empty_label: null # the class of quiet blanks; null: sil, unless the corpus has a label for pauses
  label_rate: null # steps a second of alignments in whole numbers; null: samples, or HTK's 100 ns
  encoding: null # of labels, transcripts and the dictionary; null: UTF-8, UTF-16 or Windows-1252
  holdout: auto # of the labelled utterances; half as many again are the dev set
  test_seed: null
  unlabeled_fraction: 1.0
  skip_unreadable: false
  min_duration: 0.03 # seconds
  # The format of each frame's probabilities: `npy`, `ark` (with the `kaldi` extra) or `none`.
  posteriors: npy
fraction: 1.0
graph:
  one_sided: 1.0
