# @package _global_
defaults:
  - fda_vgg_gta
  - override /source: synthia
