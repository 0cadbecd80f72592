algorithm: sgd
lr: 2.5e-4
weight_decay: 5.0e-4
# The authors' code lists these tensors several times, and so updates them several times a step.
multipliers: {model.backbone.layer*.downsample.*: 4, model.backbone.layer*: 3}
