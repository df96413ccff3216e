# `python -m docs` generates this file. docs/configuration.md explains the keys.
name: none
