extends: thresholds
datasets: {MNIST: null, Digits: dataset=digits}
methods:
  MBO, true sizes: method=mbo method.class_proportions=[178,182,177,183,181,182,181,179,174,180]
  MBO, first size doubled: method=mbo method.class_proportions=[356,182,177,183,181,182,181,179,174,180]
