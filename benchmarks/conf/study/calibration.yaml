title: Why calibration keeps each row's class
description: >
  Each method's own class, against the class with the highest calibrated probability. Each data set has 200 labels, in
  other draws than those of `tables`. `study.metric=test_accuracy` shows the plain accuracy.
overrides: calibrate=true
datasets:
  Digits: dataset=digits fraction=0.1113
  Breast cancer: dataset=breast_cancer fraction=0.3515
  USPS: dataset=usps fraction=0.1333
  MNIST: dataset=mnist dataset.n_samples=5000 fraction=0.04
  Credit: dataset=modeldata dataset.table=credit fraction=0.0449
  Jobs: dataset=modeldata dataset.table=jobs fraction=0.0462
methods:
  MP: method=mp
  MP, most probable: method=mp_most_probable
  Auto: method=auto
  Auto, most probable: method=auto method.class_weight=null
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109]
metric: balanced_accuracy
