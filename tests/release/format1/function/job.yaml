source:
  path: rows.csv
schema:
  x: float
  word: string
  kind: string
features:
  kind: [vocabulary]
  word: [vocabulary]
label: kind
preprocessing_fn: module.py:preprocessing_fn
output:
  path: output
