title: What one irrelevant column costs measure propagation
description: scikit-learn's tables with 30 labels, or 50 for digits. All other rows are scored.
overrides: dataset=irrelevant_column method=mp
datasets:
  Iris: dataset.table=iris fraction=0.2
  Wine: dataset.table=wine fraction=0.1685
  Breast cancer: dataset.table=breast_cancer fraction=0.0527
  Digits: dataset.table=digits fraction=0.0278
methods:
  As it is: dataset.column=null
  With a random month: dataset.column=month
  With one of 30 random towns: dataset.column=town
  With a random date: dataset.column=date
seeds: 10
reference: As it is
