# @package _global_
defaults:
  - /experiment/base/proda_gta
  - _self_

model: {batch_norm: fixed}
