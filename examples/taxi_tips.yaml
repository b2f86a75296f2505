# City of Chicago taxi trips: will a card payer tip $3 or more? Put the data as taxi.yaml says.
#   skewless run taxi_tips.yaml && python train_table.py out/taxi_tips
#   skewless serve out/taxi_tips-serving/1
source:
  path: data/taxi/trips.csv
  where: payment_type == Credit Card   # cash tips are not recorded
schema:
  trip_start_timestamp: timestamp
  fare: optional float
  trip_miles: optional float
  trip_seconds: optional int
  pickup_community_area: optional int
  pickup_latitude: optional float
  pickup_longitude: optional float
  dropoff_latitude: optional float
  dropoff_longitude: optional float
  company: optional string
  payment_type: string
  tips: float
splits:
  fractions: {train: 0.8, eval: 0.2}
features:
  fare: [quantile_scale]
  speed:
    expr: trip_miles / (trip_seconds / 3600)
    ops: [impute: median, clip: {quantiles: [0, 0.99]}, z_score]
  speed_bucket: {from: speed, ops: [bucketize: 5]}
  distance:
    expr: haversine_km(pickup_latitude, pickup_longitude, dropoff_latitude, dropoff_longitude)
    ops: [log1p, robust_scale]
  fare_per_minute:
    expr: 60 * fare / trip_seconds
    ops: [clip: {quantiles: [0.01, 0.99]}, robust_scale]
  # This file has Chicago's wall clock as if it were UTC. True UTC would take
  # date_part: {part: hour, timezone: America/Chicago}.
  hour: {from: trip_start_timestamp, ops: [date_part: hour, cyclic: 24]}
  "{}_rate": {each: [company, pickup_community_area], ops: [target_encode]}
  company_trips: {from: company, ops: [count, log1p, z_score]}
  big_tip: {expr: tips >= 3}
label: big_tip
weight: balanced
output:
  path: out/taxi_tips
  shuffle: true
