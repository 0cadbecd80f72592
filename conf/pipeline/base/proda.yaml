# ProDA: a warm-up, prototype denoising, and two rounds of distillation.
stages:
  - {name: warm_up, overrides: [prior=none]}
  - {name: soft_labels, do: soft, models: [warm_up], options: {stride: "${pipeline.stride}"}}
  - name: stage1
    overrides: ["experiment=proda/denoise_${pipeline.pair}", prior=none]
    uses: {init: warm_up, pseudo_labels: soft_labels}
  - {name: labels2, do: confident, models: [stage1]}
  - name: stage2
    overrides: ["experiment=proda/distil_${pipeline.pair}", prior=none]
    uses: {method.mentor: stage1, pseudo_labels: labels2}
    pretrained: ${pipeline.self_supervised}
  - {name: labels3, do: confident, models: [stage2]}
  - name: stage3
    overrides: ["experiment=proda/distil_${pipeline.pair}", prior=none]
    uses: {init: stage2, method.mentor: stage2, pseudo_labels: labels3}
experiment: proda/warm_up_${pipeline.pair}
