# @package _global_
defaults:
  - fda_gta
  - override /source: synthia
