source:
  path: rows.jsonl
schema:
  size: string
features:
  size: [vocabulary]
output:
  path: output
