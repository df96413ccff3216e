# @package _global_
method:
  name: auto
  class_weight: balanced # every class counts the same; null: every row does, which favours plain accuracy
  few_labels: poisson # the candidate to take with under three labels a class
  candidates: # each is written as in a method's own file; null leaves one out
    mp:
      _target_: measureprop.MeasurePropagation
      class_weight: ${method.class_weight}
      induction_neighbors: 50
    sq_loss:
      _target_: measureprop.SquaredLossPropagation
      class_weight: ${method.class_weight}
      induction_neighbors: 50
    poisson:
      _target_: measureprop.PoissonLearning
      class_weight: ${method.class_weight}
      induction_neighbors: 50
    mbo:
      _target_: measureprop.PoissonMBO
      n_starts: 1 # further starts pay only with very few labels
      n_rounds: 10
      induction_neighbors: 50
      random_state: ${seed}
    forest:
      _target_: sklearn.ensemble.RandomForestClassifier
      supervised: true
      class_weight: ${method.class_weight}
    logistic:
      _target_: sklearn.pipeline.make_pipeline
      supervised: true
      _args_:
        - _target_: sklearn.preprocessing.StandardScaler
        - _target_: sklearn.linear_model.LogisticRegression
          class_weight: ${method.class_weight}
          max_iter: 200
    forest_logistic: # the mean of their probabilities
      _target_: sklearn.ensemble.VotingClassifier
      supervised: true
      voting: soft
      estimators:
        - - forest
          - _target_: sklearn.ensemble.RandomForestClassifier
            class_weight: ${method.class_weight}
        - - logistic
          - _target_: sklearn.pipeline.make_pipeline
            _args_: ${method.candidates.logistic._args_}
