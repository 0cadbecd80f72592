_target_: uda_seg.data.sampling.RareClassSampling
