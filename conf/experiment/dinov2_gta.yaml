# @package _global_
# VFM-UDA (Englert et al., 2024).
defaults:
  - override /source: gta5
  - override /target: cityscapes
  - override /model: dinov2_b
  - override /optimizer: adamw
  - override /sampling: rare_class
  - override /method: vfm_uda
  - _self_

batch_size: 8
crop: [1024, 1024]
source: {size: 1440}
target: {size: 1024, margins: [0.0293, 0.2344, 0.0146, 0.0146]} # 30, 240, 30 and 30 pixels
augment: {source_scale: [0.9, 1.1], target_scale: [0.9, 1.1], flip: true}
sampling: {temperature: 0.05}
optimizer: {lr: 1.4e-5, warmup: 1500}
test: {tile: 1024}
trainer: {max_steps: 40000, val_check_interval: 4000}
