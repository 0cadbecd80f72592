# @package _global_
defaults:
  - folders
  - override /source: camvid_day
  - override /target: camvid_dusk
