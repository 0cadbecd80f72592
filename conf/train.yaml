# The keys and their defaults are those of uda_seg.config.schema.TrainConfig.
# `uda-seg train experiment=NAME --cfg` prints them all. The method's file chooses `beta` and `prior`.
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
