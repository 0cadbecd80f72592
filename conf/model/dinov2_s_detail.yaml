backbone: {kind: timm, name: vit_small_patch14_dinov2.lvd142m}
head: {kind: detail}
pretrained: true
