format: null
input: null
output: null
overwrite: false
