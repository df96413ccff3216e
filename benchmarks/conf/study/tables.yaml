title: Six data sets with 200 labels
description: >
  The labels are drawn at random, and all other rows are scored. USPS is that of Chapelle, Schölkopf and Zien's benchmark.
  Credit scoring (with gaps) and computing jobs are tables with categories, from R's modeldata package.
  `study.metric=calibration_error` shows the error of the confidences.
overrides: calibrate=true
datasets:
  Digits: dataset=digits fraction=0.1113
  Breast cancer: dataset=breast_cancer fraction=0.3515
  USPS: dataset=usps fraction=0.1333
  MNIST: dataset=mnist dataset.n_samples=5000 fraction=0.04
  Credit: dataset=modeldata dataset.table=credit fraction=0.0449
  Jobs: dataset=modeldata dataset.table=jobs fraction=0.0462
methods:
  Auto: method=auto
  MP: method=mp
  MP, balanced: method=mp method.class_weight=balanced
  SQ-Loss: method=sq_loss
  Poisson: method=poisson
  MBO: method=mbo
  BNSM: method=bnsm
  S3PCM: method=s3pcm
  MLP: method=mlp
  Random forest: method=forest
  Logistic regression: method=logistic
seeds: 10
reference: Auto
metric: balanced_accuracy
