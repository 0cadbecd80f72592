defaults:
  - _self_
  - pipeline: null

run_dir: null # by default runs/PIPELINE
stage: null
resume: true # a pipeline always does
overwrite: false
