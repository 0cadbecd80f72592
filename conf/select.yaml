defaults:
  - _self_
  - target: null

runs: null
most_images: 64
data_root: data
output: null
overwrite: false
