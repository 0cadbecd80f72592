# @package _global_
defaults:
  - /experiment/base/proda_gta
  - override /method: proda
  - _self_

optimizer: {lr: 1.0e-4, head_scale: 1, multipliers: null}
