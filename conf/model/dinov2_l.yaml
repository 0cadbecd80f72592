backbone: {kind: timm, name: vit_large_patch14_dinov2.lvd142m}
head: {kind: upsampling}
pretrained: true
