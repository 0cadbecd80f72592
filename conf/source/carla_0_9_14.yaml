defaults:
  - carla
  - _self_

name: CARLA from 0.9.14 on
label_map:
  {sky: 11, building: [3, 4], pole: 6, road: [1, 24], sidewalk: 2, tree: [9, 10], sign: [7, 8], fence: 5,
   car: [14, 15, 16], person: 12}
help: |-
  Record an RGB and a semantic segmentation camera with https://carla.org (0.9.14 or later) as
    carla/images/000026.png
    carla/labels/000026.png
  Earlier versions number their tags differently. For those, pass source=carla.
