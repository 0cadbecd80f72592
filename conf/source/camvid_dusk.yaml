defaults:
  - camvid
  - _self_

name: CamVid at dusk
include: 0001TP*
