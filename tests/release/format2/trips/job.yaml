source:
  path: rows.csv
schema:
  trip: string
  start: timestamp
  area: int
  company: string
  fare: float
  tipped: bool
splits:
  column: part
lookups:
  zone: {path: zones.csv, key: area, schema: {borough: string, income: optional float}}
features:
  hour: {from: start, ops: [date_part: {part: hour, timezone: America/Chicago}]}
  borough: {from: zone.borough, ops: [vocabulary]}
  income: {expr: "zone.income / 10", ops: [fill_missing: -1]}
  rate: {from: company, ops: [target_encode: {smooth: 2, folds: 2}]}
  fare: [z_score: {per: company}]
  tipped: []
label: tipped
weight: balanced
keys: [trip]
output:
  path: output
  format: parquet
