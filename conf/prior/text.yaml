_target_: uda_seg.priors.text_encoder.text
