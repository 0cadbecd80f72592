# @package _global_
# The authors' command for SYNTHIA leaves the regulariser off.
defaults:
  - /beta: none
  - /prior: none
  - _self_

method:
  _target_: uda_seg.methods.proda.ProDA
  teacher: {momentum: 0.999}
  confidence: {threshold: 0}
  regulariser_weight: 0
