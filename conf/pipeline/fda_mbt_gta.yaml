defaults:
  - base/fda_mbt@_here_
  - _self_

experiment: fda_gta
