# FDA's multi-band transfer: three values of β, and two rounds of self-training on their ensemble's labels.
stages:
  - {name: t0_beta01, overrides: [beta.value=0.01]}
  - {name: t0_beta05, overrides: [beta.value=0.05]}
  - {name: t0_beta09, overrides: [beta.value=0.09]}
  - {name: t0_ensemble, do: evaluate, models: [t0_beta01, t0_beta05, t0_beta09]}
  - {name: labels1, do: class_balanced, models: [t0_beta01, t0_beta05, t0_beta09]}
  - {name: t1_beta01, overrides: [method=fda_self_training, beta.value=0.01], uses: {pseudo_labels: labels1}}
  - {name: t1_beta05, overrides: [method=fda_self_training, beta.value=0.05], uses: {pseudo_labels: labels1}}
  - {name: t1_beta09, overrides: [method=fda_self_training, beta.value=0.09], uses: {pseudo_labels: labels1}}
  - {name: t1_ensemble, do: evaluate, models: [t1_beta01, t1_beta05, t1_beta09]}
  - {name: labels2, do: class_balanced, models: [t1_beta01, t1_beta05, t1_beta09]}
  - {name: t2_beta01, overrides: [method=fda_self_training, beta.value=0.01], uses: {pseudo_labels: labels2}}
  - {name: t2_beta05, overrides: [method=fda_self_training, beta.value=0.05], uses: {pseudo_labels: labels2}}
  - {name: t2_beta09, overrides: [method=fda_self_training, beta.value=0.09], uses: {pseudo_labels: labels2}}
  - {name: t2_ensemble, do: evaluate, models: [t2_beta01, t2_beta05, t2_beta09]}
