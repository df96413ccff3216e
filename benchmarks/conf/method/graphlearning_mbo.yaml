name: graphlearning_mbo
_target_: extra_methods.GraphLearningMBO
