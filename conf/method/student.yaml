# @package _global_
# What `distill` trains with.
defaults:
  - /beta: none
  - /prior: none
  - _self_

method:
  _target_: uda_seg.methods.student.Student
  dice: 1
  balance: 0.5
