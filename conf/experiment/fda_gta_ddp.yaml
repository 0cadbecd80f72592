# @package _global_
# Ours, not the paper's: 8 times the batch and the rate, an eighth of the steps, and a warm-up.
defaults:
  - fda_gta
  - _self_

batch_size: 8
optimizer: {lr: 2.0e-3, horizon: 18750, warmup: 500}
trainer: {max_steps: 12513, val_check_interval: 1000}
