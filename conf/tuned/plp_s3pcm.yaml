# @package _global_
defaults: [mfcc_s3pcm]
