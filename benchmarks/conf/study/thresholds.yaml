title: Poisson MBO with one label a class
description: >
  All methods share a cosine graph of 10 neighbours. Both implementations have their defaults, and assume equal class sizes
  unless a name says otherwise. Our settings were chosen on other draws of MNIST. `study.metric=seconds.fit` shows the times.
overrides: labels_per_class=1 graph.metric=cosine
datasets:
  MNIST: dataset=mnist
methods:
  MBO: method=mbo
  GraphLearning's MBO: method=graphlearning_mbo
  Poisson learning: method=poisson
  MBO, true sizes: method=mbo method.class_proportions=[6903,7877,6990,7141,6824,6313,6876,7293,6825,6958]
  MBO, first size doubled: method=mbo method.class_proportions=[13806,7877,6990,7141,6824,6313,6876,7293,6825,6958]
seeds: 10
reference: MBO
