# @package _global_
# ProDA has 16 outputs for SYNTHIA.
defaults:
  - proda_gta
  - override /source: synthia
  - _self_

classes: ${source.means.miou}
source: {size: [760, 1280]}
augment: {source_scale: [0.8594, 2.5781]}
