# @package _global_
# The ceiling: it trains on the very labels that it is scored on.
defaults:
  - source_only_day
  - override /source: camvid_dusk
  - _self_

source: {oracle: true}
