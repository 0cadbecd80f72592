defaults:
  - _self_
  - source: null
  - target: null

checkpoint: null
pairs: null
most_images: 200 # of each domain
data_root: data
output: null
overwrite: false
