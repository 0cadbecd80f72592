# SimCLRv2's weights expect RGB / 255.
backbone: {kind: dilated_resnet, blocks: [3, 4, 23, 3]}
head: {kind: proda, extra_norm: true}
pretrained: true
align_corners: true
mean: [0, 0, 0]
std: [255, 255, 255]
