# @package _global_
# Stand-ins for the papers' recipes, sized for two cores.
defaults:
  - override /model: resnet18
  - override /optimizer: adamw
  - _self_

batch_size: 4
crop: [192, 192]
augment: {flip: true}
optimizer: {lr: 1.0e-3, head_scale: 1, warmup: 20}
trainer: {max_steps: 600}
