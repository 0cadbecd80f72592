defaults:
  - /label_map: cityscapes
  - _self_

name: Cityscapes
images: ${data_root}/cityscapes/leftImg8bit/train
val_images: ${data_root}/cityscapes/leftImg8bit/val
val_labels: ${data_root}/cityscapes/gtFine/val
image_suffix: _leftImg8bit
label_suffix: _gtFine_labelIds
ignore_unlisted: true
expected_images: 2975
expected_val_images: 500
size: [512, 1024]
help: |-
  Get leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip from https://www.cityscapes-dataset.com as
    cityscapes/leftImg8bit/train/aachen/aachen_000000_000019_leftImg8bit.png
    cityscapes/gtFine/val/lindau/lindau_000000_000019_gtFine_labelIds.png
