# @package _global_
defaults:
  - /experiment/source_only_day
  - override /method: proda
  - _self_

optimizer: {multipliers: {"*": 0.3}}
