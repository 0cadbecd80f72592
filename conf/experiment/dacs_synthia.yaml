# @package _global_
defaults:
  - dacs_gta
  - override /source: synthia
