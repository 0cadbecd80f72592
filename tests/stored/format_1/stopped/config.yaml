name: demo
data_root: data
run_dir: stopped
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
  value: 0
prior:
  _target_: uda_seg.priors.tables.one_hot
  dimension: 8
  weight: 1.0
  projection: fixed
  shrink: bilinear
  images:
  - source
  - mixed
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
  algorithm: sgd
  lr: 0.01
  weight_decay: 0.0005
  multipliers:
    model.backbone.layer*.downsample.*: 4
    model.backbone.layer*: 3
  head_scale: 1
  warmup: 10
  layer_decay: 1.0
  momentum: 0.9
  beta2: 0.999
  power: 0.9
  horizon: 0
  drop_every: 0
sampling: {}
method:
  _target_: uda_seg.methods.dacs.DACS
  paste: smallest
  teacher:
    start: 0.3
    momentum: 0.98
    centres: 20
    balance: true
    least_confidence: 0.95
    threshold: 0
    mirror: false
  distortion:
    strength: 0.2
    hue: 0.25
    jitter_chance: 0.8
    blur_chance: 0.5
  window: square
  masking: 0.0
  mask_patch: 32
  dice: 0.0
  losses: {}
trainer:
  max_steps: 8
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
