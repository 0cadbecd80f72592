checkpoint: null
output: null
overwrite: false
