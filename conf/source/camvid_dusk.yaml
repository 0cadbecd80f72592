defaults:
  - camvid
  - _self_

name: CamVid at dusk
expected_images: 62
include: 0001TP*
