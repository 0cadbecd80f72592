# @package _global_
# The streets that `uda-seg demo` draws into data_root.
defaults:
  - override /model: tiny
  - override /optimizer: adamw
  - _self_

classes: [sky, building, vegetation, road, sidewalk, car]
source: {images: "${data_root}/sim/rgb", labels: "${data_root}/sim/masks", size: null, hold_back: 0}
target:
  images: ${data_root}/real/rgb
  val_images: ${data_root}/real/val
  val_labels: ${data_root}/real/val_masks
  size: null
batch_size: 4
crop: [96, 96]
augment: {flip: true}
optimizer: {lr: 4.0e-3, head_scale: 1, warmup: 10}
trainer: {max_steps: 400}
