defaults:
  - _self_
  - graph: knn
  - features: none
  - method: mp
  - dataset: digits
  - optional tuned: ${features}_${method}
  - optional tuned/datasets: ${dataset}_${method}
  - tune: none
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

fraction: 0.05 # the share of the label pool that keeps its labels
labels_per_class: null # if set, overrides fraction
draw: rows # or utterances: what fraction is a share of
seed: 0 # the label draw and any random split; never the graph
threads: null # null: all cores
results_dir: results
cache_dir: null # null: <results_dir>/cache
memory_limit: null # such as 8GB; null: three quarters of the machine's memory
checkpoint_seconds: 600 # null: no checkpoints
export: true # write labels for the user's own speech or table
decoder: sequence # for speech; min_duration: the method's own probabilities, in segments no shorter than that
suggest: 0 # how many rows or stretches to propose for labelling
suspects: 0 # how many of the given labels to list as most likely wrong
calibrate: null # confidences of rows, by further fits; null: yes, except on over 200,000 rows that aren't exported
supervised_baseline: true # score a quick supervised model on the same labels
save_model: null # a folder to write the fitted model to
load_model: null # a saved model to apply instead of fitting
force: false # in a sweep, repeat finished jobs too
repeat: null # the folder of a past run to run again
method:
  supervised: null # true: fit on the labelled rows alone

hydra:
  job:
    name: measureprop
    chdir: false
  run:
    dir: ${measureprop.expanduser:${results_dir}}/runs/${now:%Y-%m-%d_%H-%M-%S_%f}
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
        measureprop repeat=results/runs/FOLDER
        measureprop figure x=fraction series=method
