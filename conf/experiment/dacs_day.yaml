# @package _global_
defaults:
  - source_only_day
  - override /method: dacs
