source:
  path: rows.jsonl
schema:
  user: string
  item: string
  earlier: list of string
  price: float
  bought: bool
  trust: float
features:
  item: [vocabulary: {shared: items}]
  earlier: [vocabulary: {shared: items}, pad]
  price: [min_max]
  bought: []
  trust: []
label: bought
weight: trust
keys: [user]
output:
  path: output
