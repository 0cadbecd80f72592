_target_: uda_seg.ops.schedules.Constant
value: 0.01
