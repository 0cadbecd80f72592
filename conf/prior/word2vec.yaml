_target_: uda_seg.priors.word_vectors.word2vec
path: null
aliases: null
