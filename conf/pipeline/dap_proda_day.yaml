defaults:
  - base/dap_proda@_here_
  - _self_

pair: day
stride: 2
self_supervised: null # by default the model's own ImageNet weights
