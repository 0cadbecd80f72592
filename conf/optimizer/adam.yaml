# FDA's recipe for VGG16.
algorithm: adam
lr: 1.0e-5
head_scale: 1
multipliers: {"*.bias": 2}
weight_decay: 0
beta2: 0.99
power: 0
drop_every: 50000
