algorithm: adamw
lr: 1.0e-4
power: 1
