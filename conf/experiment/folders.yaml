# @package _global_
# The default recipe. Sizes and steps follow the data and the hardware.
defaults:
  - override /model: dinov2_s_detail
  - override /optimizer: adamw
  - override /sampling: balanced
  - override /method: rare_mix
  - _self_

batch_size: 4
crop: auto
source: {size: auto}
target: {size: auto}
model: {frozen: 0.5}
method: {dice: 1}
guard: 1.5
augment: {source_scale: [0.55, 1.4], target_scale: [0.75, 1.25], flip: true, distortion: {strength: 0.2, hue: 0.25}}
optimizer: {lr: 4.0e-5, head_scale: 25, layer_decay: 0.8, warmup: 30}
trainer: {max_steps: auto}
