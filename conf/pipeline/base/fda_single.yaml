# FDA's ablation: one round of self-training on a single model's labels.
stages:
  - {name: t0, overrides: [beta.value=0.09]}
  - {name: labels1, do: class_balanced, models: [t0]}
  - {name: t1, overrides: [method=fda_self_training, beta.value=0.09], uses: {pseudo_labels: labels1}}
