# @package _global_
defaults:
  - fda_gta
  - override /model: fcn8s_vgg16
  - override /optimizer: adam
