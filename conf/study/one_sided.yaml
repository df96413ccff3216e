title: Weakening the edges that only one end lists
description: >
  Each method has `graph.one_sided` at 1 and at the default of 0.2, with nothing else tuned. Digits is scikit-learn's. The other
  sets are those of Chapelle, Schölkopf and Zien (2006) with their twelve splits, and need the `chapelle` extra.
datasets:
  USPS, 10 labels: dataset=chapelle dataset.subset=usps dataset.n_labels=10
  Digit1, 10 labels: dataset=chapelle dataset.subset=digit1 dataset.n_labels=10
  BCI, 10 labels: dataset=chapelle dataset.subset=bci dataset.n_labels=10
  Text, 10 labels: dataset=chapelle dataset.subset=text dataset.n_labels=10
  COIL, 10 labels: dataset=chapelle dataset.subset=coil dataset.n_labels=10
  Digits, 10 labels: dataset=digits labels_per_class=1
  USPS, 100 labels: dataset=chapelle dataset.subset=usps dataset.n_labels=100
  Digit1, 100 labels: dataset=chapelle dataset.subset=digit1 dataset.n_labels=100
  BCI, 100 labels: dataset=chapelle dataset.subset=bci dataset.n_labels=100
  Text, 100 labels: dataset=chapelle dataset.subset=text dataset.n_labels=100
  COIL, 100 labels: dataset=chapelle dataset.subset=coil dataset.n_labels=100
  Digits, 100 labels: dataset=digits labels_per_class=10
methods:
  MP, 1: method=mp graph.one_sided=1.0
  MP, 0.2: method=mp graph.one_sided=0.2
  SQ-Loss, 1: method=sq_loss graph.one_sided=1.0
  SQ-Loss, 0.2: method=sq_loss graph.one_sided=0.2
  Poisson, 1: method=poisson graph.one_sided=1.0
  Poisson, 0.2: method=poisson graph.one_sided=0.2
  MBO, 1: method=mbo method.n_starts=1 graph.one_sided=1.0
  MBO, 0.2: method=mbo method.n_starts=1 graph.one_sided=0.2
seeds: 12
reference: MP, 0.2
