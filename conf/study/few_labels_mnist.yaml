# The same methods on MNIST, whose labels are counted by class.
extends: few_labels
datasets:
  TIMIT sample, MFCC: null
  TIMIT sample, PLP: null
  TIMIT sample, wav2vec2: null
  MNIST: dataset=mnist labels_per_class=1,3,10 graph.one_sided=1
