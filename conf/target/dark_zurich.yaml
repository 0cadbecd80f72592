defaults:
  - /label_map: cityscapes_train_ids
  - _self_

name: Dark Zurich
images: ${data_root}/dark_zurich/rgb_anon/train/night
val_images: ${data_root}/dark_zurich/rgb_anon/val/night
val_labels: ${data_root}/dark_zurich/gt/val/night
image_suffix: _rgb_anon
label_suffix: _gt_labelTrainIds
ignore_unlisted: true
expected_images: 2416
expected_val_images: 50
size: [540, 960]
help: |-
  Get Dark_Zurich_train_anon.zip and Dark_Zurich_val_anon.zip from ETH Zurich's TRACE project as
    dark_zurich/rgb_anon/train/night/GOPR0351/GOPR0351_frame_000001_rgb_anon.png
    dark_zurich/gt/val/night/GOPR0356/GOPR0356_frame_000321_gt_labelTrainIds.png
