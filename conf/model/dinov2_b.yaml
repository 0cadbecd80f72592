backbone: {kind: timm, name: vit_base_patch14_dinov2.lvd142m}
head: {kind: upsampling}
pretrained: true
