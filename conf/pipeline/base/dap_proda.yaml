# ProDA, with the soft labels of stage 1 from DAP. DAP's network has no 256-channel embedding, so the
# warm-up still supplies the weights and the prototypes.
stages:
  - {name: warm_up, overrides: [prior=none]}
  - {name: dap, overrides: ["experiment=dap_${pipeline.pair}"]}
  - {name: soft_labels, do: soft, models: [dap], options: {stride: "${pipeline.stride}"}}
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
