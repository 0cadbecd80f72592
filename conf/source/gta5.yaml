defaults:
  - /label_map: cityscapes
  - _self_

name: GTA5
images: ${data_root}/gta5/images
labels: ${data_root}/gta5/labels
ignore_unlisted: true
expected_images: 24966
size: [720, 1280]
# 62 files that are blank, or whose image and label differ in size.
known_bad: ["15188", "17705", "2080[1-9]", "208[1-5][0-9]", "20860"]
help: |-
  Get it from https://download.visinf.tu-darmstadt.de/data/from_games/ and unpack all archives as
    gta5/images/00001.png
    gta5/labels/00001.png
