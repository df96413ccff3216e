extends: calibration # for its data sets
title: Finding wrong labels
description: Ten of 200 labels are changed to another class. The metric is their share among the ten first suspects.
overrides: calibrate=false
methods: {MP: method=suspects, "MP, most probable": null, Auto: null, "Auto, most probable": null}
seeds: 10
metric: fit.suspect_precision
