defaults:
  - word2vec
  - _self_

neighbours: 5
