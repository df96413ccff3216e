# @package _global_
defaults:
  - override /features: mfcc
dataset:
  name: speech
  _target_: measureprop.speech.Corpus
  root: null
  # The channel to read from files that have several: `0`, `1`, ... or `mix`. If each speaker has a channel and a tier, name that `tier` too.
  channel: null
  transcripts: words
  # The tier of a TextGrid or an ELAN file that holds the text, or a list with each speaker's. With `null`, tiers are recognised by their names and content.
  transcript_tier: null
  dictionary: null
  canonical_phones: false
  tier: null
  # With `folder`, files in folders of one name are normalised as one speaker. With `file`, each file is a speaker.
  speakers: folder
  # Renames labels, besides `h#` to `sil`: `'{sp:sil,ə:ax}'`, a YAML file, or a file with `old new` on each line. An empty name drops a label.
  label_map: {"h#": sil}
  accept_exports: false
  caveat: ""
  empty_label: null
  label_rate: null
  encoding: null
  holdout: auto
  test_seed: null
  unlabeled_fraction: 1.0
  skip_unreadable: false
  min_duration: 0.03
  # The format of each frame's probabilities: `npy`, `ark` (with the `kaldi` extra) or `none`.
  posteriors: npy
  # `full` keeps your tiers and adds confidences and marks. `plain` has only words and then phones for each speaker, with blank pauses, as MFA writes them.
  textgrids: full
fraction: 1.0
graph:
  one_sided: 1.0
