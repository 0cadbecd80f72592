# A section's keys are the parameters of the class that it builds, whose defaults fill it in.
# `uda-seg train experiment=NAME --cfg` prints them all.
defaults:
  - _self_
  - source: folders
  - target: folders
  - model: deeplabv2_r101
  - optimizer: sgd
  - sampling: uniform
  - method: source_only
  - trainer: default
  - logger: wandb
  - experiment: null

name: null # of the run; by default the experiment's
data_root: data # or $UDA_SEG_DATA
run_dir: null # by default a new folder under runs/
resume: false
overwrite: false
seed: 0

classes: null # by default the names in source.label_map
batch_size: 2 # images per domain, over all ranks
crop: [512, 512]
augment: {}
test: {} # how the trained model is applied; by default at the target's working size
init: null # a checkpoint whose weights start the run
pseudo_labels: null # a folder that a pipeline has labelled

checkpoint_every: null # steps
checkpoint_minutes: 10
snapshots: 4
workers: auto
cache: {}

# The method's file chooses these two groups.
beta: {}
prior: {}
