# @package _global_
defaults:
  - /beta: constant
  - /prior: none
  - _self_

method:
  _target_: uda_seg.methods.fda.FDA
