# @package _global_
# The ceiling: it trains on the target's own labels.
defaults:
  - source_only_carla
  - override /source: camvid
  - _self_

augment: {source_scale: [1, 1]}
