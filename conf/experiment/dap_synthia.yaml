# @package _global_
defaults:
  - dap_gta
  - override /source: synthia
