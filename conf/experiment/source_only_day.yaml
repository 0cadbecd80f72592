# @package _global_
defaults:
  - base/small
  - override /source: camvid_day
  - override /target: camvid_dusk
