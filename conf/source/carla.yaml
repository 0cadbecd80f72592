name: CARLA before 0.9.14
images: ${data_root}/carla/images
labels: ${data_root}/carla/labels
label_channel: 0
ignore_unlisted: true
ground: road
size: [240, 320]
# CARLA's tags before version 0.9.14, as CamVid's classes.
label_map:
  {sky: 13, building: [1, 11], pole: 5, road: [6, 7], sidewalk: 8, tree: [9, 22], sign: [12, 18], fence: 2,
   car: 10, person: 4}
help: |-
  Record an RGB and a semantic segmentation camera with https://carla.org (before 0.9.14) as
    carla/images/000026.png
    carla/labels/000026.png
  Version 0.9.14 renumbered the tags. For it and later ones, pass source=carla_0_9_14.
