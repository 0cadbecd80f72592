defaults:
  - _self_
  - source: null
  - target: null

checkpoint: null
data_root: data
output: null
overwrite: false
tile: true
device: null
precision: 32
