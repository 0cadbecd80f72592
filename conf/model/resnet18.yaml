backbone: {kind: timm, name: resnet18.a1_in1k, levels: 4, options: {output_stride: 16}}
head: {kind: pyramid, width: 64}
pretrained: true
