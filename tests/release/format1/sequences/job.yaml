source:
  path: rows.jsonl
schema:
  n: int
  tags: list of string
  visits: list of list of int
features:
  n: [min_max]
  tags: [vocabulary, pad: 2]
  all_tags: {from: tags, ops: [vocabulary]}
  visits: [vocabulary]
output:
  path: output
  record: sequence_example
