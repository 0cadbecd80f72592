# @package _global_
defaults:
  - /experiment/source_only_day
  - override /method: proda
  - _self_

optimizer: {lr: 3.0e-4}
