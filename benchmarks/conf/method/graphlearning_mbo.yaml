name: graphlearning_mbo
_target_: peers.GraphLearningMBO
