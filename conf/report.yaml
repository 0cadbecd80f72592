runs: null
output: report.html
overwrite: false
