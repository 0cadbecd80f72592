name: demo
data_root: data
run_dir: stopped
resume: true
overwrite: false
seed: 0
source:
  images: data/sim/rgb
  labels: data/sim/masks
  val_images: null
  val_labels: null
  image_prefix: null
  image_suffix: null
  label_prefix: null
  label_suffix: null
  include: null
  val_include: null
  exclude: null
  known_bad: null
  hold_back: 0
  label_map: null
  label_channel: null
  palette: null
  mask_orientation: null
  ignore_unlisted: false
  means: null
  intensity: null
  bands: null
  size: null
  resample: bicubic
  margins:
  - 0
  - 0
  - 0
  - 0
  name: folders
  help: ''
  expected_images: null
  expected_val_images: null
  ground: null
  oracle: false
  reader_version: 2
target:
  images: data/real/rgb
  labels: null
  val_images: data/real/val
  val_labels: data/real/val_masks
  image_prefix: null
  image_suffix: null
  label_prefix: null
  label_suffix: null
  include: null
  val_include: null
  exclude: null
  known_bad: null
  hold_back: 0.0
  label_map: null
  label_channel: null
  palette: null
  mask_orientation: null
  ignore_unlisted: false
  means: null
  intensity: null
  bands: null
  size: null
  resample: bicubic
  margins:
  - 0
  - 0
  - 0
  - 0
  name: folders
  help: ''
  expected_images: null
  expected_val_images: null
  ground: null
  oracle: false
  reader_version: 2
labelled: null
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
  source_scale:
  - 1.0
  - 1.0
  target_scale:
  - 1.0
  - 1.0
  flip: true
  distortion: null
sampling: null
pseudo_labels: null
workers: 0
cache:
  dir: null
  max_gb: 20.0
  reserve_gb: 10.0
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
init: null
method:
  _target_: uda_seg.methods.dacs.DACS
  paste: smallest
  match_colours: 0.5
  window: square
  masking: 0.0
  mask_patch: 32
  dice: 0.0
  losses: {}
  teacher:
    momentum: 0.98
    mirror: false
    start: 0.3
  refiners:
    prototypes:
      _target_: uda_seg.PrototypeVote
      weight: 35.0
      by: doubt
  confidence:
    threshold: 0
    minimum: 0.95
  distortion:
    strength: 0.2
    jitter_chance: 0.8
    blur_chance: 0.5
    hue: 0.25
beta:
  _target_: uda_seg.ops.schedules.Constant
  value: 0
prior:
  _target_: uda_seg.priors.tables.one_hot
  weight: 1.0
  dimension: 8
  projection: fixed
  shrink: bilinear
  images:
  - source
  - mixed
  normalise: true
guard: 0
optimizer:
  algorithm: sgd
  lr: 0.01
  head_scale: 1
  layer_decay: 1.0
  multipliers:
    model.backbone.layer*.downsample.*: 4
    model.backbone.layer*: 3
  weight_decay: 0.0005
  momentum: 0.9
  beta2: 0.999
  warmup: 10
  power: 0.9
  horizon: 0
  drop_every: 0
test: {}
trainer:
  max_steps: 8
  gradient_clip_val: null
  accumulate_grad_batches: 1
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  sync_batchnorm: true
  precision: 32
  compile: false
  deterministic: null
  benchmark: null
  val_check_interval: null
  limit_val_batches: null
  num_sanity_val_steps: 0
  log_every_n_steps: 20
  enable_progress_bar: false
  enable_model_summary: false
  profiler: null
  detect_anomaly: false
logger:
  mode: null
  project: uda_seg
  entity: null
  group: null
  tags: null
checkpoint_every: null
checkpoint_minutes: 10
snapshots: 0
