defaults:
  - _self_
  - pipeline: null
