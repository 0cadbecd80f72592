# @package _global_
defaults:
  - /experiment/base/proda_synthia
  - _self_

model: {batch_norm: fixed}
