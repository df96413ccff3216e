# @package _global_
defaults: [mfcc_mp_prior]
