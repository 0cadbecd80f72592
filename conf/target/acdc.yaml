# Both the download's layout, rgb_anon/CONDITION/SPLIT/, and the flattened rgb_anon/SPLIT/ are read.
defaults:
  - /label_map: cityscapes_train_ids
  - _self_

name: ACDC
images: ${data_root}/acdc/rgb_anon
val_labels: ${data_root}/acdc/gt
include: [train/*, "*/train/*"]
val_include: [val/*, "*/val/*"]
image_suffix: _rgb_anon
label_suffix: _gt_labelTrainIds
ignore_unlisted: true
expected_images: 1600
expected_val_images: 406
size: [540, 960]
help: |-
  Get rgb_anon_trainvaltest.zip and gt_trainval.zip from https://acdc.vision.ee.ethz.ch as
    acdc/rgb_anon/fog/train/GOPR0475/GOPR0475_frame_000041_rgb_anon.png
    acdc/gt/fog/val/GOPR0476/GOPR0476_frame_000761_gt_labelTrainIds.png
