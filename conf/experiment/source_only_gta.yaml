# @package _global_
defaults:
  - dacs_gta
  - override /method: source_only
