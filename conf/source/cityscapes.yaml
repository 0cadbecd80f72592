defaults:
  - /target/cityscapes@_here_
  - _self_

labels: ${data_root}/cityscapes/gtFine/train
