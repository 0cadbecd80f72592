# @package _global_
defaults:
  - override /source: gta5
  - override /target: cityscapes
  - override /model: deeplabv2_r101_dacs
  - override /method: dacs
  - _self_

batch_size: 2
crop: [512, 512]
target: {resample: bilinear}
trainer: {max_steps: 250000, val_check_interval: 5000}
