backbone: {kind: timm, name: resnet50.a1_in1k, levels: 4, options: {output_stride: 16}}
head: {kind: pyramid, width: 128}
pretrained: true
