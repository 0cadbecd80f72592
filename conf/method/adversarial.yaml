# @package _global_
defaults:
  - /beta: none
  - /prior: none
  - _self_

method:
  _target_: uda_seg.methods.adversarial.Adversarial
