# @package _global_
defaults:
  - /experiment/source_only_day
  - override /method: adversarial
