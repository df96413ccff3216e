title: The kernel machines on MNIST
description: >
  There are 10 labels a class. The graph is Euclidean, as the estimators' default is; on the cosine graph that the command
  otherwise gives MNIST, S3PCM does better.
overrides: dataset=mnist labels_per_class=10 graph.metric=euclidean
datasets:
  3,000 images: dataset.n_samples=3000
methods:
  BNSM: method=bnsm
  S3PCM: method=s3pcm
  S3PCM, Gaussian basis: method=s3pcm method.basis=gaussian
  Supervised SVM: method=svm
seeds: 10
reference: S3PCM
