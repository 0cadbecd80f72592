# Scored on the images that it trains on, whose labels training never reads.
defaults:
  - camvid
  - _self_

name: CamVid at dusk
include: 0001TP*
val_include: 0001TP*
expected_images: 62
expected_val_images: 62
val_images: null
val_labels: ${data_root}/camvid/trainannot
