_target_: uda_seg.priors.tables.random
