# @package _global_
defaults:
  - /beta: none
  - /prior: word2vec
  - _self_

method:
  _target_: uda_seg.methods.dacs.DAP
