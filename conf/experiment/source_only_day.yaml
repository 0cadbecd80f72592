# @package _global_
defaults:
  - base/small
  - override /source: camvid_day
  - override /target: camvid_dusk
  - _self_

optimizer: {lr: 2.5e-3}
