# @package _global_
# The ceiling, averaged over SYNTHIA's classes.
defaults:
  - oracle_gta
  - /means@source.means: synthia
