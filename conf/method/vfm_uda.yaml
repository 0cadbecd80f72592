# @package _global_
# Englert et al., 2024: DACS with masked consistency and a mirrored teacher.
defaults:
  - /beta: none
  - /prior: none
  - _self_

method:
  _target_: uda_seg.methods.dacs.DACS
  masking: 0.7
  mask_patch: 64
  teacher: {momentum: 0.999, mirror: true}
  distortion: {strength: 0.2}
