_target_: uda_seg.ops.schedules.Cosine
start: 0.01
end: 0.09
