# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  name: auto
  supervised: null
  class_weight: sqrt_balanced
  class_proportions: null
  few_labels: null
  quick: [mp, poisson, mp_smoothed, concatenated, logistic]
  candidates:
    mp:
      _target_: measureprop.MeasurePropagation
    sq_loss:
      _target_: measureprop.SquaredLossPropagation
    poisson:
      _target_: measureprop.PoissonLearning
    mbo:
      _target_: measureprop.PoissonMBO
      n_starts: 1
      n_rounds: 10
      random_state: ${seed}
    mp_logistic:
      _target_: measureprop.MeasurePropagation
      prior:
        _target_: sklearn.pipeline.make_pipeline
        _args_:
        - _target_: sklearn.preprocessing.StandardScaler
        - _target_: sklearn.linear_model.LogisticRegression
          max_iter: 200
      nu: auto
    mp_weighted:
      _target_: measureprop.MeasurePropagation
      covariance: weighted
    mp_cosine:
      _target_: measureprop.MeasurePropagation
      metric: cosine
    smoothed:
      _target_: measureprop.SmoothedFeatures
      metric: cosine
    mp_smoothed:
      _target_: measureprop.MeasurePropagation
      metric: cosine
      prior:
        _target_: measureprop.SmoothedFeatures
      nu: auto
    concatenated:
      _target_: measureprop.SmoothedFeatures
      concatenate: true
    forest:
      _target_: sklearn.ensemble.RandomForestClassifier
      supervised: true
    logistic:
      _target_: sklearn.pipeline.make_pipeline
      _args_:
      - _target_: sklearn.preprocessing.StandardScaler
      - _target_: sklearn.linear_model.LogisticRegression
        max_iter: 200
      supervised: true
    forest_logistic:
      _target_: sklearn.ensemble.VotingClassifier
      estimators:
      - - forest
        - _target_: sklearn.ensemble.RandomForestClassifier
      - - logistic
        - _target_: sklearn.pipeline.make_pipeline
          _args_:
          - _target_: sklearn.preprocessing.StandardScaler
          - _target_: sklearn.linear_model.LogisticRegression
            max_iter: 200
      voting: soft
      supervised: true
