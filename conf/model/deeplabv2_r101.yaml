backbone: {kind: dilated_resnet, blocks: [3, 4, 23, 3]}
head: {kind: aspp, rates: [6, 12, 18, 24]}
pretrained: true
align_corners: true
batch_norm: fixed_affine
