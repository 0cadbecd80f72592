defaults:
  - camvid
  - _self_

name: CamVid by day
include: "!0001TP*"
