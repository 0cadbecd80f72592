name: demo
data_root: data
run_dir: pipeline/t0
resume: true
overwrite: false
seed: 0
classes:
- sky
- building
- vegetation
- road
- sidewalk
- car
batch_size: 4
crop:
- 64
- 64
augment:
  flip: true
  source_scale:
  - 1.0
  - 1.0
  target_scale:
  - 1.0
  - 1.0
  distortion: null
test: {}
init: null
pseudo_labels: null
checkpoint_every: null
checkpoint_minutes: 10
snapshots: 0
workers: 0
cache:
  dir: null
  max_gb: 20.0
  reserve_gb: 10.0
beta:
  _target_: uda_seg.ops.schedules.Constant
  value: 0.09
prior: {}
source:
  images: data/sim/rgb
  labels: data/sim/masks
  label_map: null
  size: null
  hold_back: 0
  val_images: null
  val_labels: null
  image_suffix: null
  label_suffix: null
  include: null
  val_include: null
  exclude: null
  known_bad: null
  label_channel: null
  palette: null
  ignore_unlisted: false
  resample: bicubic
  margins:
  - 0
  - 0
  - 0
  - 0
  means: null
  name: folders
  help: ''
target:
  images: data/real/rgb
  val_images: data/real/val
  val_labels: data/real/val_masks
  label_map: null
  size: null
  labels: null
  image_suffix: null
  label_suffix: null
  include: null
  val_include: null
  exclude: null
  known_bad: null
  hold_back: 0.0
  label_channel: null
  palette: null
  ignore_unlisted: false
  resample: bicubic
  margins:
  - 0
  - 0
  - 0
  - 0
  means: null
  name: folders
  help: ''
model:
  backbone:
    kind: timm
    name: test_resnet
    levels: 4
    options:
      channels:
      - 8
      - 8
      - 8
      - 8
      stem_width: 8
  head:
    kind: pyramid
    width: 8
  pretrained: false
  mean: null
  std: null
  align_corners: false
  batch_norm: trained
  frozen: 0.0
  checkpointing: false
optimizer:
  algorithm: adamw
  lr: 0.004
  power: 1
  head_scale: 1
  warmup: 10
  layer_decay: 1.0
  multipliers: null
  weight_decay: 0.01
  momentum: 0.9
  beta2: 0.999
  horizon: 0
  drop_every: 0
sampling: {}
method:
  _target_: uda_seg.methods.fda.FDA
  window: square
  masking: 0.0
  mask_patch: 32
  dice: 0.0
  losses: {}
  teacher: null
  distortion: null
  entropy_weight: 0.005
  entropy_start: 0
  eta: 2.0
  normalised_entropy: true
  self_training: false
trainer:
  max_steps: 2
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32
  accumulate_grad_batches: 1
  gradient_clip_val: null
  val_check_interval: null
  log_every_n_steps: 20
  enable_progress_bar: false
logger: {}
