# @package _global_
# The ceiling: it trains on the target's own labels.
defaults:
  - source_only_gta
  - override /source: cityscapes
  - _self_

source: {resample: bilinear}
