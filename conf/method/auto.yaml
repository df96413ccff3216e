# @package _global_
method:
  name: auto
  supervised: null
  class_weight: sqrt_balanced # balanced finds more of the rare classes, and null favours plain accuracy; or by class, as in '{rare:5}'
  class_proportions: null # each class's known share of the rows, as in '{a:0.9,b:0.1}'
  # The candidate to take with under three labels a class. By default `mp_smoothed` for text and for features beside edges, and otherwise `poisson`.
  few_labels: null
  quick: [mp, poisson, mp_smoothed, concatenated, logistic] # the only ones tried with over 50 classes, or on many given edges
  # Each is written as in a method's own file, and may have keys of the graph too. The best three are blended. `null` leaves one out.
  candidates:
    mp:
      _target_: measureprop.MeasurePropagation
    sq_loss:
      _target_: measureprop.SquaredLossPropagation
    poisson:
      _target_: measureprop.PoissonLearning
    mbo:
      _target_: measureprop.PoissonMBO
      n_starts: 1 # further starts pay only with very few labels
      n_rounds: 10
      random_state: ${seed}
    mp_logistic:
      _target_: measureprop.MeasurePropagation
      nu: auto
      prior:
        _target_: sklearn.pipeline.make_pipeline
        _args_:
          - _target_: sklearn.preprocessing.StandardScaler
          - _target_: sklearn.linear_model.LogisticRegression
            max_iter: 200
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
      nu: auto
      prior:
        _target_: measureprop.SmoothedFeatures
    concatenated: # only beside given edges
      _target_: measureprop.SmoothedFeatures
      concatenate: true
    forest:
      _target_: sklearn.ensemble.RandomForestClassifier
      supervised: true
    logistic:
      _target_: sklearn.pipeline.make_pipeline
      supervised: true
      _args_:
        - _target_: sklearn.preprocessing.StandardScaler
        - _target_: sklearn.linear_model.LogisticRegression
          max_iter: 200
    forest_logistic: # the mean of their probabilities
      _target_: sklearn.ensemble.VotingClassifier
      supervised: true
      voting: soft
      estimators:
        - - forest
          - _target_: sklearn.ensemble.RandomForestClassifier
        - - logistic
          - _target_: sklearn.pipeline.make_pipeline
            _args_:
              - _target_: sklearn.preprocessing.StandardScaler
              - _target_: sklearn.linear_model.LogisticRegression
                max_iter: 200
