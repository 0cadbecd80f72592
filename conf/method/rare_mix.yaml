# @package _global_
# The default recipe's self-training; docs/default-recipe.md explains it.
defaults:
  - /beta: none
  - /prior: none
  - _self_

method:
  _target_: uda_seg.methods.dacs.DACS
  paste: smallest
  match_colours: 0.5
  flip: ${oc.select:augment.flip,false}
  shift: 7 # half a patch
  teacher: {start: auto, tail: 0.45, momentum: 0.98}
  refiners:
    prototypes: {_target_: uda_seg.PrototypeVote, power: 2}
  confidence: {threshold: 0, minimum: 0.95, relax: 0.5}
  distortion: {strength: 0.2, hue: 0.25}
