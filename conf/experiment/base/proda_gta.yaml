# @package _global_
# What ProDA's stages share. Scales give a width of 2200 × U(0.5, 1.5).
defaults:
  - override /source: gta5
  - override /target: cityscapes
  - override /model: proda_r101
  - override /method: adversarial
  - _self_

batch_size: 4
crop: [512, 896]
source: {size: [1052, 1914], resample: bilinear}
target: {size: [1024, 2048], resample: bilinear}
augment: {source_scale: [0.5747, 1.7241], target_scale: [0.5371, 1.6113], flip: true}
optimizer: {weight_decay: 2.0e-4, horizon: 90000}
trainer: {max_steps: 62412, val_check_interval: 5000}
