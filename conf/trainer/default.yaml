# The other keys are those of uda_seg.config.schema.TrainerConfig.
max_steps: 40000
