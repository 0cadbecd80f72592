# @package _global_
defaults:
  - base/small
  - override /source: carla
  - override /target: camvid
  - _self_

augment: {source_scale: [1, 2.5]}
