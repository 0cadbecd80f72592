images: null
labels: null
label_map: null
size: auto
hold_back: 0.05
