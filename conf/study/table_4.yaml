title: Chapelle's benchmark sets (2011, Table 4)
description: |
  Accuracy on the unlabelled rows of the book's twelve splits (for OPT, twelve random draws), with MP at
  its defaults. The published figures are from Subramanya and Bilmes (JMLR, 2011), Table 4. They are on the authors' own splits,
  with settings that were chosen on one split's unlabelled rows. A study never tunes on test rows, so
  `python -m experiments benchmark_sets` follows that protocol.
datasets:
  USPS: dataset=chapelle dataset.subset=usps dataset.n_labels=10,100
  Digit1: dataset=chapelle dataset.subset=digit1 dataset.n_labels=10,100
  BCI: dataset=chapelle dataset.subset=bci dataset.n_labels=10,100
  Text: dataset=chapelle dataset.subset=text dataset.n_labels=10,100
  COIL: dataset=chapelle dataset.subset=coil dataset.n_labels=10,100
  Digits (OPT): dataset=digits labels_per_class=1,10
methods:
  MP, untuned: method=mp
seeds: 12
published: published/table_4.csv
