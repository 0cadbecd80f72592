# @package _global_
defaults:
  - folders
  - override /source: carla
  - override /target: camvid
