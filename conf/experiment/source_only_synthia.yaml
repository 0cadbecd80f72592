# @package _global_
defaults:
  - source_only_gta
  - override /source: synthia
