defaults:
  - /target/camvid@_here_
  - _self_

labels: ${data_root}/camvid/trainannot
