# @package _global_
# The default recipe; docs/default-recipe.md explains it.
defaults:
  - /beta: none
  - /prior: none
  - _self_

method:
  _target_: uda_seg.methods.source_only.SourceOnly
  masking: 0.5
  mask_patch: 28
  teacher: {start: 0.33, threshold: 0, balance: true}
