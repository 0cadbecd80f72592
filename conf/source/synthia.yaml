defaults:
  - /label_map: synthia
  - /means: synthia
  - _self_

name: SYNTHIA
images: ${data_root}/synthia/RAND_CITYSCAPES/RGB
labels: ${data_root}/synthia/RAND_CITYSCAPES/GT/LABELS
label_channel: 0
ignore_unlisted: true
expected_images: 9400
size: [760, 1280]
help: |-
  Get SYNTHIA-RAND-CITYSCAPES from https://synthia-dataset.net/downloads/ and unpack it as
    synthia/RAND_CITYSCAPES/RGB/0000000.png
    synthia/RAND_CITYSCAPES/GT/LABELS/0000000.png
