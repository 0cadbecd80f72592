backbone: {kind: dilated_resnet, blocks: [3, 4, 23, 3]}
head: {kind: proda}
pretrained: true
align_corners: true
