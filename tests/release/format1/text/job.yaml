source:
  path: rows.csv
schema:
  x: optional float
  words: optional string
  kind: string
features:
  x: [z_score]
  words: [tokenize, vocabulary, pad: 2]
  kind: [vocabulary]
label: kind
output:
  path: output
