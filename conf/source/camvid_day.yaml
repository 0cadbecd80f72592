defaults:
  - camvid
  - _self_

name: CamVid by day
expected_images: 305
include: "!0001TP*"
