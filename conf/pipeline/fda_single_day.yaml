defaults:
  - base/fda_single@_here_
  - _self_

experiment: fda_day
