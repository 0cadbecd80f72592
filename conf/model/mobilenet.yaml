# The student of `distill`.
backbone: {kind: timm, name: mobilenetv4_conv_small.e2400_r224_in1k, levels: 4}
head: {kind: pyramid, width: 32}
pretrained: true
