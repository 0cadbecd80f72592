# The densest fog. For the others, end image_suffix in 0.01 or 0.005.
defaults:
  - cityscapes
  - _self_

name: Foggy Cityscapes
images: ${data_root}/cityscapes/leftImg8bit_foggy/train
val_images: ${data_root}/cityscapes/leftImg8bit_foggy/val
image_suffix: _leftImg8bit_foggy_beta_0.02
help: |-
  Get leftImg8bit_trainvaltest_foggy.zip and gtFine_trainvaltest.zip from https://www.cityscapes-dataset.com as
    cityscapes/leftImg8bit_foggy/train/aachen/aachen_000000_000019_leftImg8bit_foggy_beta_0.02.png
    cityscapes/gtFine/val/lindau/lindau_000000_000019_gtFine_labelIds.png
