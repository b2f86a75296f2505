source:
  path: rows.csv
  max_rejects: 0.2
schema:
  city: optional string
  note: string
  fare: float
  kind: string
splits:
  column: part
features:
  city: [vocabulary]
  city_again: {from: city, ops: [vocabulary]}
  note: [vocabulary]
  fare: [z_score: {per: city}]
  fare_bucket: {from: fare, ops: [bucketize: {buckets: 2, per: city}]}
  pair: {from: [city, note], ops: [lower, cross: 5]}
  kind: [lower, vocabulary, one_hot]
label: kind
output:
  path: output
  compression: gzip
