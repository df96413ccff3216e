# @package _global_
# `python -m docs` generates this file. docs/configuration.md explains the keys.
method:
  prior:
    l2: 2.0
