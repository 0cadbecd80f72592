# Any of timm's models: model=timm model.backbone.name=NAME
backbone: {kind: timm, name: convnext_tiny.fb_in22k, levels: 4}
head: {kind: pyramid, width: 128}
pretrained: true
