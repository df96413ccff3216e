title: BANKING77 with three labels for each intent
description: >
  Labels are drawn from the 3,080 questions of its test part, and the others are scored. The defaults were chosen on other
  draws of the same questions, and on other texts. The sentence encoder needs the `text` extra.
overrides: labels_per_class=3
datasets:
  TF-IDF: dataset=banking77
  all-MiniLM-L6-v2: dataset=banking77 dataset.text_model=all-MiniLM-L6-v2
  scikit-learn's TF-IDF: dataset=banking77_tfidf
methods:
  Auto: method=auto
  Logistic regression: method=logistic method.C=100 method.standardize=false
seeds: 10
reference: Auto
