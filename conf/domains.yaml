# For the commands that may name a built-in domain.
defaults:
  - _self_
  - source: null
  - target: null
