backbone: {kind: padded_vgg}
head: {kind: fcn8s}
pretrained: true
align_corners: true
