defaults:
  - base/dap_proda@_here_
  - _self_

pair: gta
stride: 8
self_supervised: required # SimCLRv2's r101_1x_sk0.pth, hf://OWNER/NAME/FILE, or true for ImageNet's weights
