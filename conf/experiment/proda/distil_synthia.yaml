# @package _global_
defaults:
  - /experiment/base/proda_synthia
  - override /model: proda_r101_student
  - override /method: distillation
  - _self_

optimizer: {lr: 6.0e-4}
