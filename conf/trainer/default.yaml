# Other arguments of Lightning's Trainer may be added, such as deterministic or profiler.
max_steps: 40000
accelerator: auto
devices: 1 # per node
num_nodes: 1
precision: auto # mixed where the hardware has it
accumulate_grad_batches: 1 # the pieces that each batch is split into; batch_size stays the step's total
gradient_clip_val: null
val_check_interval: null # steps between scores; the last model is always scored
log_every_n_steps: 20
