# California housing with two ops from a plug-in. It reads the same file as housing.yaml.
#   skewless run own_ops.yaml && python train_table.py out/own_ops
plugins: [own_ops.py]
source:
  path: data/housing/housing.csv
schema:
  latitude: float
  longitude: float
  median_income: float
  total_bedrooms: optional float
  median_house_value: float
splits:
  fractions: {train: 0.9, eval: 0.1}
features:
  place: {from: [latitude, longitude], ops: [on_sphere]}
  median_income: [max_abs]
  total_bedrooms: [log1p, max_abs: 2]
  median_house_value: [max_abs]
label: median_house_value
output:
  path: out/own_ops
