_target_: uda_seg.priors.tables.one_hot
