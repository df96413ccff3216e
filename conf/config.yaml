defaults:
  - _self_
  - graph: knn
  - features: none
  # A file in features/ may set `default_method`, since Hydra doesn't let it override a later group.
  - method: ${oc.select:default_method,mp}
  - dataset: digits
  - optional tuned: ${features}_${oc.select:method,${oc.select:default_method,mp}}
  - optional tuned/datasets: ${dataset}_${oc.select:method,${oc.select:default_method,mp}}
  - tune: none
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# A comment on the line above a key becomes its description in docs/configuration.md.

# The share of the available training labels that the method is given. It is 1 for your own data and for fixed splits.
fraction: 0.05
# The number of labels to draw from each class, in place of `fraction`.
labels_per_class: null
# Whether to draw single `rows`, as in the paper, or whole `utterances`, as people label them. Labels on single frames give every method a higher score.
draw: rows
# A file of the rows to label, in place of a random draw and of `fraction`: an npz with an array `seed_N` for each seed, or text with a line for each seed. Rows count from 0.
draws: null
# The share of the drawn labels that are changed to another class. Dev and test labels and the exported predictions never get this noise.
label_noise: 0.0
# Seeds the draw of the labels and any split. It never changes the graph, so seeds share one.
seed: 0
# The maximum number of threads for the solver, BLAS, torch and the neighbour search. By default all cores.
threads: null
# The folder of the runs and of the MLflow store.
results_dir: results
# The folder of a single run, which must be new, be empty or hold an earlier run. An earlier run is renamed first. By default it is a dated folder in `results_dir/runs`.
out: null
# The folder of cached features and graphs. By default `cache` within `results_dir`.
cache_dir: null
# A torch device, such as `cuda`, for pretrained encoders and the exact search.
device: cpu
# A size such as `8GB`. A stage that would need more memory works from disk. By default three quarters of the memory.
memory_limit: null
# The seconds between the solver's checkpoints. With `null` it saves none.
checkpoint_seconds: 600
# Whether to write predictions for your own speech, table or arrays.
export: true
# For speech, `sequence` decodes with the phones' durations and order, and `min_duration` only forbids short segments.
decoder: sequence
# How many rows, or half-second spans of speech, to propose for labelling.
suggest: 0
# How many of the given labels to list as most likely wrong.
suspects: 0
# Whether to calibrate the confidences of rows by further fits. By default yes, except on over 200,000 rows that aren't exported.
calibrate: null
# Whether to score a quick supervised model on the same labels.
supervised_baseline: true
# A folder to save the fitted model in.
save_model: null
# A saved model to apply, in place of fitting one.
load_model: null
# Whether to draw pictures in the run's folder. By default yes, except for the jobs of a sweep or a study.
pictures: null
# Whether to record a single run in MLflow. By default yes, except with `load_model` if `MLFLOW_TRACKING_URI` is not set. The jobs of a sweep or a study are always recorded.
track: null
# Whether a sweep runs its finished jobs again.
force: false
# The folder of a past run, to run again with the same settings.
repeat: null
method:
  # For a classifier of your own, `true` fits it on the labelled rows alone.
  supervised: null

hydra:
  job:
    name: measureprop
    chdir: false
  run:
    dir: ${measureprop.expanduser:${out},${results_dir}/runs/${now:%Y-%m-%d_%H-%M-%S_%f}}
  sweep:
    dir: ${measureprop.expanduser:${results_dir}}/runs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
    subdir: ${hydra.job.num}
  callbacks:
    sweep:
      _target_: measureprop.app.cli.SweepHook
  help:
    app_name: measureprop
    header: |
      measureprop labels speech or rows from a few labels.

        measureprop method=mp dataset=timit fraction=0.05
        measureprop dataset=table dataset.path=rows.csv dataset.label_column=species
        measureprop -m method=mp,sq_loss seed=0,1,2
        measureprop --config-dir my_conf method=my_method
        measureprop study=my_study.yaml
        measureprop repeat=results/runs/FOLDER
        measureprop figure x=fraction series=method
