# @package _global_
# The default recipe. Sizes and steps follow the data and the hardware.
defaults:
  - override /model: dinov2_s
  - override /optimizer: adamw
  - override /sampling: balanced
  - override /method: balanced_masking
  - _self_

batch_size: 4
crop: auto
source: {size: auto}
target: {size: auto}
model: {frozen: 0.5}
augment: {source_scale: [0.75, 1.8], target_scale: [1, 1.5], flip: true, distortion: {strength: 0.2}}
optimizer: {layer_decay: 0.8, warmup: 30}
trainer: {max_steps: auto}
