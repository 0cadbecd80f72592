# @package _global_
defaults:
  - source_only_carla
  - override /method: dacs
