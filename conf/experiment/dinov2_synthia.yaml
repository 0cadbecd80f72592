# @package _global_
defaults:
  - dinov2_gta
  - override /source: synthia
