# Chicago taxi trips as Parquet, for PyTorch and trees: will a card payer tip $3 or more?
# Put the data as taxi.yaml says.
#   skewless run taxi_parquet.yaml
#   python train_torch.py out/taxi_parquet taxi_rows.json
#   python train_trees.py out/taxi_parquet
source:
  path: data/taxi/trips.csv
  where: payment_type == Credit Card   # cash tips are not recorded
schema:
  fare: optional float
  trip_miles: optional float
  trip_seconds: optional int
  pickup_community_area: optional int
  company: optional string
  payment_type: string
  tips: float
splits:
  fractions: {train: 0.8, eval: 0.2}
features:
  "{}_z": {each: [fare, trip_miles, trip_seconds], ops: [impute: median, log1p, z_score]}
  "{}_id": {each: [company, pickup_community_area], ops: [vocabulary: {top_k: 100}]}
  big_tip: {expr: tips >= 3}
label: big_tip
output:
  path: out/taxi_parquet
  format: parquet
