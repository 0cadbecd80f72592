images: null
val_images: null
val_labels: null
label_map: null
size: auto
