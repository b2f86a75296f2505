# The trips of taxi.yaml, through a tf.Transform preprocessing_fn and one built-in feature.
#   skewless run taxi_function.yaml && python train_table.py out/taxi_function
source:
  path: data/taxi/trips.csv
  where: payment_type in [Cash, Credit Card]
schema:
  trip_start_timestamp: timestamp
  fare: optional float
  trip_miles: optional float
  trip_seconds: optional float
  pickup_community_area: optional string
  pickup_latitude: optional float
  pickup_longitude: optional float
  company: optional string
  payment_type: string
splits:
  fractions: {train: 0.8, eval: 0.2}
preprocessing_fn: taxi_function.py
custom_config: {buckets: 10}
features:
  hour: {from: trip_start_timestamp, ops: [date_part: hour]}
label: payment
output:
  path: out/taxi_function
