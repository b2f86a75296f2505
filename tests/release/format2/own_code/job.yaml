plugins: [plugin.py]
source:
  path: rows.csv
schema:
  x: float
  word: string
features:
  share: {from: x, ops: [share_of_largest: 100]}
preprocessing_fn: module.py
output:
  path: output
  compression: gzip
