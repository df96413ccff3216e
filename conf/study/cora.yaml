title: Cora's public split
description: >
  The split has 140 labels and 1,000 test papers. Our settings were chosen on its 500 dev papers. GCN is the graph convolutional
  network of Kipf and Welling (2017) with their settings, and needs torch.
datasets:
  Cora: dataset=cora
methods:
  Auto: method=auto
  Smoothed features: method=smoothed
  MP on smoothed features: method=mp_smoothed
  MP: method=mp
  GCN: method=gcn
seeds: 5
reference: Auto
