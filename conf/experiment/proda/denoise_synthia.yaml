# @package _global_
defaults:
  - /experiment/base/proda_synthia
  - override /method: proda_unregularised
  - _self_

optimizer: {lr: 1.0e-4, head_scale: 1, multipliers: null}
