# @package _global_
defaults:
  - override /source: gta5
  - override /target: cityscapes
  - override /model: deeplabv2_r101
  - override /method: fda
  - _self_

batch_size: 1
crop: [512, 1024]
optimizer: {horizon: 150000}
test: {size: [576, 1344], upsample: probabilities}
trainer: {max_steps: 100100, val_check_interval: 5000}
