# City of Chicago taxi trips: how is a trip paid for? Evaluated on later trips than it trains on.
# Put tfx/examples/chicago_taxi_pipeline/data/simple/data.csv from https://github.com/tensorflow/tfx
# at data/taxi/trips.csv.
#   skewless run taxi.yaml && python train_table.py out/taxi
source:
  path: data/taxi/trips.csv
  where: payment_type in [Cash, Credit Card]
schema:
  trip_start_timestamp: timestamp
  fare: optional float
  trip_miles: optional float
  trip_seconds: optional int
  pickup_community_area: optional int
  dropoff_community_area: optional int
  pickup_latitude: optional float
  pickup_longitude: optional float
  company: optional string
  payment_type: string
splits:
  time: {column: trip_start_timestamp, from: {eval: 2016-01-01}}
features:
  "{}": {each: [fare, trip_miles, trip_seconds], ops: [impute: median, log1p, z_score]}
  fare_in_area: {from: fare, ops: [log1p, z_score: {per: pickup_community_area}]}
  "{}_id": {each: [pickup_community_area, dropoff_community_area, company], ops: [vocabulary: {min_count: 5}]}
  "{}_bucket": {each: [pickup_latitude, pickup_longitude], ops: [bucketize: 10]}
  hour: {from: trip_start_timestamp, ops: [date_part: hour]}
  weekday: {from: trip_start_timestamp, ops: [date_part: weekday, one_hot]}
  payment_type: [vocabulary]
label: payment_type
output:
  path: out/taxi
