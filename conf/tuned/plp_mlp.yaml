# @package _global_
defaults: [mfcc_mlp]
