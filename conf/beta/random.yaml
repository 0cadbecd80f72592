_target_: uda_seg.ops.schedules.Random
